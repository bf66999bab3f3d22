#include <pumice/pumice.h>
#include <pumice/generate.hpp>

#include <array>
#include <cmath>

#include "onnx/proto.hpp"

namespace pumice::testing {
namespace {

using namespace onnx::test;

/// A decoder whose next token is the sum of the text so far and of its input `offset`, modulo 7.
Message summing_decoder() {
  const Messages nodes{
      node("Concat", {"past_key_values.0", "input_ids"}, {"present.0"}, {attribute("axis", 1)}),
      node("ReduceSum", {"present.0", "axes"}, {"sum"}), node("Add", {"sum", "offset"}, {"moved"}),
      node("Mod", {"moved", "seven"}, {"next"}), node("OneHot", {"next", "seven", "values"}, {"logits"})};
  const Messages inputs{declared("input_ids", kInt64, {-1, -1}),
                        declared("past_key_values.0", kInt64, {-1, -1}), declared("offset", kInt64, {1})};
  const Messages outputs{declared("logits", kFloat, {-1, 1, 7}), declared("present.0", kInt64, {-1, -1})};
  return model(graph(nodes, inputs, outputs,
                     {raw_tensor<int64_t>("axes", {1}, {1}), raw_tensor<int64_t>("seven", {}, {7}),
                      raw_tensor<float>("values", {2}, {0, 1})}));
}

/// Frees the generation.
std::vector<TokenIds> rows_from(pumice_generation* generation, float logprob) {
  std::vector<TokenIds> rows;
  const pumice_token* token = nullptr;
  while (pumice_generation_next(generation, &token) == PUMICE_OK && token != nullptr) {
    rows.resize(std::max(rows.size(), token->row + 1));
    rows[token->row].push_back(token->id);
    EXPECT_TRUE(std::isnan(logprob) ? std::isnan(token->logprob) : std::abs(token->logprob - logprob) < 1e-5);
  }
  EXPECT_EQ(token, nullptr) << pumice_last_error();
  pumice_generation_free(generation);
  return rows;
}

class GenerationInC : public ::testing::Test {
 protected:
  void SetUp() override {
    const Message decoder = summing_decoder();
    const std::array<const char*, 3> on_the_host{"device", "reference", nullptr};
    ASSERT_EQ(pumice_session_open_bytes(decoder.bytes().data(), decoder.bytes().size(), on_the_host.data(),
                                        &session_),
              PUMICE_OK);
    ASSERT_EQ(pumice_value_tensor(PUMICE_INT64, &one_, 1, &one_, sizeof one_, &offset_), PUMICE_OK);
    options_.max_tokens = 3;
    options_.feed_names = &name_;
    options_.feeds = &offset_;
    options_.feed_count = 1;
  }
  void TearDown() override {
    pumice_session_free(session_);
    pumice_value_free(offset_);
  }

  int64_t one_ = 1;
  const char* name_ = "offset";
  pumice_value* offset_ = nullptr;
  pumice_session* session_ = nullptr;
  pumice_generate_options options_ = PUMICE_GENERATE_DEFAULTS;
};

TEST_F(GenerationInC, ABatchOutlivesItsSession) {
  const std::array<int64_t, 3> ids{2, 5, 4};
  const std::array<pumice_token_ids, 2> prompts{{{ids.data(), 1}, {ids.data(), 2}}};
  const pumice_token_ids stop{&ids[2], 1};
  options_.stop_sequences = &stop;
  options_.stop_sequence_count = 1;
  options_.logprobs = 1;
  pumice_generation* generation = nullptr;
  ASSERT_EQ(pumice_generate(session_, prompts.data(), 2, &options_, &generation), PUMICE_OK)
      << pumice_last_error();
  pumice_session_free(std::exchange(session_, nullptr));
  EXPECT_EQ(rows_from(generation, 1 - std::log(std::exp(1.0F) + 6)),
            (std::vector<TokenIds>{{3, 6, 5}, {1, 2}}));
}

TEST_F(GenerationInC, AConversationContinuesItsText) {
  pumice_conversation* conversation = nullptr;
  ASSERT_EQ(pumice_conversation_open(session_, &conversation), PUMICE_OK);
  for (const TokenIds& expected : {TokenIds{2, 4, 1}, TokenIds{3, 6, 5}}) {
    pumice_generation* turn = nullptr;
    ASSERT_EQ(pumice_conversation_generate(conversation, &one_, 1, &options_, &turn), PUMICE_OK);
    EXPECT_EQ(rows_from(turn, NAN), std::vector<TokenIds>(1, expected));
  }
  pumice_conversation_free(conversation);
}

TEST_F(GenerationInC, WrongArgumentsAreNamed) {
  const pumice_token_ids prompt{&one_, 1};
  pumice_generation* generation = nullptr;
  const auto expect_refusal = [&](const pumice_token_ids* prompts, std::string_view part) {
    EXPECT_EQ(pumice_generate(session_, prompts, 1, &options_, &generation), PUMICE_ARGUMENT_ERROR);
    EXPECT_TRUE(contains(pumice_last_error(), part)) << pumice_last_error();
    EXPECT_EQ(generation, nullptr);
  };
  expect_refusal(nullptr, "`prompts` is null");
  options_.top_k = -1;
  expect_refusal(&prompt, "top_k is -1");
  options_ = {};
  expect_refusal(&prompt, "PUMICE_GENERATE_DEFAULTS");
}

TEST(GenerationInCpp, ACancelledTurnKeepsTheTokensThatItReturned) {
  Conversation conversation(Session(summing_decoder().bytes(), {.device = "reference"}));
  const GenerateOptions options{.feeds = {{"offset", Value({1}, std::vector<int64_t>{1})}}};
  Generation turn = conversation.generate({1}, options);
  EXPECT_EQ(turn.next().value().id, 2);
  EXPECT_THROW(turn.next({.is_cancelled = [] { return true; }}), CancelledError);
  EXPECT_FALSE(turn.next());
  EXPECT_EQ(conversation.tokens(), (TokenIds{1, 2}));
  EXPECT_EQ(conversation.generate({}, options).next().value().id, 4);
}

}  // namespace
}  // namespace pumice::testing
