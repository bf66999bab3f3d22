#include <pumice/pumice.h>

#include <array>
#include <memory>

#include "onnx/proto.hpp"

namespace pumice::testing {
namespace {

using namespace onnx::test;
using OwnedValue = std::unique_ptr<pumice_value, decltype(&pumice_value_free)>;
using OwnedSession = std::unique_ptr<pumice_session, decltype(&pumice_session_free)>;

constexpr std::array<const char*, 3> kOnTheHost{"device", "reference", nullptr};
constexpr std::array<int64_t, 1> kTwo{2};
constexpr std::array<float, 2> kFloats{1, -2};

void expect_failure(pumice_status status, pumice_status expected, std::string_view part) {
  EXPECT_EQ(status, expected);
  EXPECT_TRUE(contains(pumice_last_error(), part)) << pumice_last_error();
}

/// `make` is a function of the API that lacks only its last argument.
template <class Make>
OwnedValue owned(const Make& make) {
  pumice_value* value = nullptr;
  EXPECT_EQ(make(&value), PUMICE_OK) << pumice_last_error();
  return {value, pumice_value_free};
}

OwnedValue two_floats() {
  return owned(std::bind_front(pumice_value_tensor, PUMICE_FLOAT32, kTwo.data(), 1, kFloats.data(), 8));
}

std::vector<float> floats_in(const pumice_value* value) {
  const pumice_contents& contents = *pumice_value_contents(value);
  const auto* first = static_cast<const float*>(contents.data);
  return {first, first + (contents.byte_count / sizeof(float))};
}

pumice_status open(const Message& model, const char* const* options, pumice_session** session) {
  return pumice_session_open_bytes(model.bytes().data(), model.bytes().size(), options, session);
}

Message two_outputs() {
  const Messages outputs{declared("negated", kFloat, {-1}), declared("positive", kFloat, {-1})};
  const Messages nodes{node("Neg", {"x"}, {"negated"}), node("Relu", {"x"}, {"positive"})};
  return model(graph(nodes, {declared("x", kFloat, {-1})}, outputs))
      .add(14, Message().add(1, "labels").add(2, "cat"));
}

OwnedSession opened(const Message& model) {
  pumice_session* session = nullptr;
  EXPECT_EQ(open(model, kOnTheHost.data(), &session), PUMICE_OK) << pumice_last_error();
  return {session, pumice_session_free};
}

TEST(CApi, ASessionDescribesItsModel) {
  const OwnedSession session = opened(two_outputs());
  const pumice_value_info& input = *pumice_session_input(session.get(), 0);
  EXPECT_STREQ(input.name, "x");
  EXPECT_EQ(input.type, PUMICE_FLOAT32);
  EXPECT_EQ(input.key_type, 0);
  EXPECT_FALSE(input.is_optional);
  ASSERT_EQ(input.rank, 1);
  EXPECT_EQ(input.shape[0], -1);
  EXPECT_STREQ(input.dimension_names[0], "n");
  EXPECT_EQ(pumice_session_input(session.get(), 1), nullptr);
  EXPECT_STREQ(pumice_session_output(session.get(), 1)->name, "positive");
  EXPECT_STREQ(pumice_session_property(session.get(), "labels"), "cat");
  EXPECT_EQ(pumice_session_property(session.get(), "author"), nullptr);
  EXPECT_STREQ(pumice_session_device_name(session.get()), "reference");
}

TEST(CApi, ARunGivesTheOutputsThatAreNamedOrTheFirstOnes) {
  const OwnedSession session = opened(two_outputs());
  const OwnedValue x = two_floats();
  const char* const input_name = "x";
  const pumice_value* const input = x.get();
  const auto run = [&](const char* const* output_name) {
    return owned([&](pumice_value** output) {
      return pumice_session_run(session.get(), &input_name, &input, 1, output_name, output, 1);
    });
  };
  const char* const second = "positive";
  EXPECT_EQ(floats_in(run(nullptr).get()), (std::vector<float>{-1, 2}));
  EXPECT_EQ(floats_in(run(&second).get()), (std::vector<float>{1, 0}));

  std::array<pumice_value*, 3> outputs{};
  expect_failure(pumice_session_run(session.get(), &input_name, &input, 1, nullptr, outputs.data(), 3),
                 PUMICE_ARGUMENT_ERROR, "the model has 2");
  expect_failure(pumice_session_run(session.get(), nullptr, nullptr, 0, nullptr, outputs.data(), 1),
                 PUMICE_ARGUMENT_ERROR, "'x'");
  EXPECT_EQ(outputs[0], nullptr);
}

TEST(CApi, StringsKeepTheirNulls) {
  const std::array<const char*, 2> strings{"a\0b", "c"};
  const std::array<size_t, 2> lengths{3, 1};
  const OwnedValue whole =
      owned(std::bind_front(pumice_value_strings, kTwo.data(), 1, strings.data(), lengths.data()));
  const pumice_contents& contents = *pumice_value_contents(whole.get());
  EXPECT_EQ(std::string(contents.strings[0], contents.string_lengths[0]), std::string("a\0b", 3));
  const OwnedValue cut =
      owned(std::bind_front(pumice_value_strings, kTwo.data(), 1, strings.data(), nullptr));
  EXPECT_EQ(pumice_value_contents(cut.get())->string_lengths[0], 1);
}

TEST(CApi, SequencesAndMapsOutliveTheirParts) {
  OwnedValue item = two_floats();
  OwnedValue keys = owned(std::bind_front(pumice_value_strings, kTwo.data(), 1, kOnTheHost.data(), nullptr));
  const std::array<const pumice_value*, 3> items{item.get(), item.get(), item.get()};
  const OwnedValue sequence = owned(std::bind_front(pumice_value_sequence, PUMICE_FLOAT32, items.data(), 3));
  const OwnedValue map = owned(std::bind_front(pumice_value_map, keys.get(), item.get()));
  item.reset();
  keys.reset();
  EXPECT_EQ(pumice_value_contents(sequence.get())->kind, PUMICE_SEQUENCE);
  ASSERT_EQ(pumice_value_contents(sequence.get())->part_count, 3);
  EXPECT_EQ(floats_in(pumice_value_contents(sequence.get())->parts[2]), (std::vector<float>{1, -2}));
  EXPECT_EQ(pumice_value_contents(map.get())->kind, PUMICE_MAP);
  EXPECT_STREQ(pumice_value_contents(pumice_value_contents(map.get())->parts[0])->strings[1], "reference");
}

TEST(CApi, EachFailureHasItsStatusAndLeavesTheResultAlone) {
  pumice_session* session = nullptr;
  const auto open_with = [&](std::array<const char*, 5> options) {
    return open(two_outputs(), options.data(), &session);
  };
  expect_failure(open_with({"speed", "high"}), PUMICE_ARGUMENT_ERROR, "no option 'speed'");
  expect_failure(open_with({"precision"}), PUMICE_ARGUMENT_ERROR, "has no value");
  expect_failure(open_with({"precision", "fp8"}), PUMICE_ARGUMENT_ERROR, "fp8");
  expect_failure(open_with({"device", "reference", "keep_fp32", "absent"}), PUMICE_ARGUMENT_ERROR, "absent");
  expect_failure(pumice_session_open("absent.onnx", nullptr, &session), PUMICE_MODEL_ERROR, "absent.onnx");
  expect_failure(pumice_session_open(nullptr, nullptr, &session), PUMICE_ARGUMENT_ERROR, "path");
  const Message unknown = model(graph({node("Frobnicate", {"x"}, {"y"})}, {declared("x")}, {declared("y")}));
  expect_failure(open(unknown, kOnTheHost.data(), &session), PUMICE_UNSUPPORTED_ERROR, "Frobnicate");
  EXPECT_EQ(session, nullptr);

  pumice_value* value = nullptr;
  expect_failure(pumice_value_tensor(99, kTwo.data(), 1, kFloats.data(), 8, &value), PUMICE_ARGUMENT_ERROR,
                 "99");
  expect_failure(pumice_value_tensor(PUMICE_FLOAT32, kTwo.data(), 1, kFloats.data(), 4, &value),
                 PUMICE_ARGUMENT_ERROR, "bytes");
  expect_failure(pumice_value_tensor(PUMICE_FLOAT32, kTwo.data(), 1, nullptr, 8, &value),
                 PUMICE_ARGUMENT_ERROR, "data");
  EXPECT_EQ(value, nullptr);
  EXPECT_EQ(pumice_value_contents(nullptr), nullptr);
  EXPECT_EQ(pumice_session_input(nullptr, 0), nullptr);
}

}  // namespace
}  // namespace pumice::testing
