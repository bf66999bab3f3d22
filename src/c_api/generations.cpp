#include <pumice/generate.hpp>

#include <limits>

#include "c_api/sessions.hpp"

using namespace pumice;
using namespace pumice::c_api;

namespace {

TokenIds token_ids_from(const pumice_token_ids& list, std::string_view name) {
  const std::span ids = array_of(list.ids, list.count, name);
  return {ids.begin(), ids.end()};
}

std::vector<TokenIds> token_lists_from(const pumice_token_ids* lists, size_t count, std::string_view name) {
  std::vector<TokenIds> copied;
  for (const pumice_token_ids& list : array_of(lists, count, name))
    copied.push_back(token_ids_from(list, name));
  return copied;
}

GenerateOptions generate_options_from(const pumice_generate_options* given) {
  if (given == nullptr) return {};
  if (given->size != sizeof *given)
    fail<ArgumentError>("the options have the size {}; start from PUMICE_GENERATE_DEFAULTS of this release",
                        given->size);
  const std::span names = array_of(given->feed_names, given->feed_count, "feed_names");
  return {
      .max_tokens = given->max_tokens,
      .stop_sequences = token_lists_from(given->stop_sequences, given->stop_sequence_count, "stop_sequences"),
      .temperature = given->temperature,
      .top_k = given->top_k,
      .top_p = given->top_p,
      .min_p = given->min_p,
      .repetition_penalty = given->repetition_penalty,
      .seed = given->has_seed != 0 ? std::optional(given->seed) : std::nullopt,
      .logprobs = given->logprobs != 0,
      .prefill_chunk = given->prefill_chunk,
      .feeds = feeds_from(names, array_of(given->feeds, given->feed_count, "feeds")),
      .encoder = given->encoder != nullptr ? &session_in(*given->encoder) : nullptr};
}

}  // namespace

struct pumice_generation {  // NOLINT(readability-identifier-naming): C's name
  Generation generation;
  pumice_token latest{};
};

struct pumice_conversation {  // NOLINT(readability-identifier-naming): C's name
  Conversation conversation;
};

pumice_status pumice_generate(const pumice_session* decoder, const pumice_token_ids* prompts,
                              size_t prompt_count, const pumice_generate_options* options,
                              pumice_generation** generation) {
  return guarded([&] {
    required(generation, "generation");
    const Session& session = session_in(*required(decoder, "decoder"));
    const std::vector<TokenIds> lists = token_lists_from(prompts, prompt_count, "prompts");
    *generation = new pumice_generation{Generation(session, lists, generate_options_from(options))};
  });
}

pumice_status pumice_generation_next(pumice_generation* generation, const pumice_token** token) {
  return guarded([&] {
    required(token, "token");
    const std::optional<Token> next = required(generation, "generation")->generation.next();
    if (next)
      generation->latest = {next->row, next->id,
                            next->logprob.value_or(std::numeric_limits<float>::quiet_NaN())};
    *token = next ? &generation->latest : nullptr;
  });
}

void pumice_generation_free(pumice_generation* generation) { delete generation; }

pumice_status pumice_conversation_open(const pumice_session* decoder, pumice_conversation** conversation) {
  return guarded([&] {
    required(conversation, "conversation");
    *conversation = new pumice_conversation{Conversation(session_in(*required(decoder, "decoder")))};
  });
}

pumice_status pumice_conversation_generate(pumice_conversation* conversation, const int64_t* tokens,
                                           size_t token_count, const pumice_generate_options* options,
                                           pumice_generation** generation) {
  return guarded([&] {
    required(generation, "generation");
    Conversation& held = required(conversation, "conversation")->conversation;
    const TokenIds ids = token_ids_from({tokens, token_count}, "tokens");
    *generation = new pumice_generation{held.generate(ids, generate_options_from(options))};
  });
}

void pumice_conversation_free(pumice_conversation* conversation) { delete conversation; }
