// Rounding to float16, and what runs do when a value overflows it.
#include <thread>

#include "runtime/counting_model.hpp"
#include "runtime/kernels.hpp"
#include "support/float_format.hpp"

namespace pumice::testing {
namespace {

using enum ElementType;

/// As AMD's drivers have it. Drivers may flush subnormals too.
constexpr std::string_view kCarelessBuiltIns = R"(
vec2 flushed(vec2 pair) { return mix(pair, pair * 0.0, lessThan(abs(pair), vec2(6.103515625e-5))); }
uint pack_truncating(vec2 pair) { return packHalf2x16(flushed(uintBitsToFloat(floatBitsToUint(pair) & ~0x1fffu))); }
vec2 unpack_flushing(uint word) { return flushed(unpackHalf2x16(word)); }
#define packHalf2x16 pack_truncating
#define unpackHalf2x16 unpack_flushing
)";

class Halves : public Kernels {
 protected:
  std::vector<Value> run(std::vector<Tensor> outputs, const std::vector<Value>& inputs, bool is_careless) {
    graph_.outputs = std::move(outputs);
    plan::Program program = plan::compile(graph_, facts_, performance_, options());
    for (plan::ShaderSource& shader : program.shaders) {
      if (is_careless) shader.glsl.insert(shader.glsl.find("layout(local_size_x"), kCarelessBuiltIns);
    }
    runner_ = std::make_shared<runtime::GpuRunner>(device_, runtime::RunnerOptions{facts_, performance_});
    const runtime::GpuRun done =
        runner_->start({.loaded = runner_->load(std::move(program))}, pointers_to(inputs));
    overflows_ = done.finish().overflows();
    std::vector<Value> results;
    for (size_t i = 0; i < graph_.outputs.size(); ++i) results.push_back(done.finish().result(i));
    return results;
  }

  static void expect_same_bits(const Value& actual, const Value& expected) {
    for (int64_t i = 0; i < expected.size(); ++i) {
      if (std::isnan(element_as_double(expected, i)) && std::isnan(element_as_double(actual, i))) continue;
      ASSERT_EQ(element_bits(actual, i), element_bits(expected, i)) << "element " << i;
    }
  }

  std::vector<size_t> overflows_;
};

/// Every float16, each tie between two of them, and the float32 on either side of that.
Value around_every_half() {
  std::vector<float> values;
  for (uint32_t bits = 0; bits <= UINT16_MAX; ++bits) {
    const double own = decode_float(float16, bits);
    const double next =
        (bits & 0x7fffU) == 0x7bff ? std::copysign(65536, own) : decode_float(float16, bits + 1);
    const auto tie = static_cast<float>((own + next) / 2);
    values.insert(values.end(),
                  {static_cast<float>(own), tie, std::nextafter(tie, 0.0F), std::nextafter(tie, tie * 2)});
  }
  values.insert(values.end(), {1e-30F, -1e-30F, 3e38F, -3e38F});
  return {{std::ssize(values)}, values};
}

TEST_P(Halves, StoresAndCastsRoundToEvenThoughTheBuiltInsDoNot) {
  const std::vector<Value> inputs{around_every_half()};
  const Tensor x = input({inputs.front().size()});
  const Tensor cast_and_back = ir::map(
      x.shape(), [&](const Indices& at) { return cast(float32, expr::rounding_cast(float16, x(at))); });
  const std::vector<Value> actual = run({ir::converted(x, float16), cast_and_back}, inputs, true);
  const std::vector<Value> expected = eval::evaluate(graph_.outputs, inputs);
  expect_same_bits(actual[0], expected[0]);
  expect_same_bits(actual[1], expected[1]);
  EXPECT_TRUE(overflows_.empty());  // An infinity is right for an output, and for a cast.
}

TEST_P(Halves, MatmulsAndAttentionDoNotDependOnTheBuiltIns) {
  const Tensor x = input({32, 32});
  const Tensor hidden = matmul(matmul(x, weight({32, 32})), x);
  const Tensor attended = matmul(softmax(matmul(hidden, x), 1), x);
  const std::vector<Value> inputs{random_value({32, 32}, 1)};
  expect_same_bits(run({attended}, inputs, true).front(), run({attended}, inputs, false).front());
}

TEST_P(Halves, OnlyAFiniteValueThatBecomesInfiniteSetsTheFlag) {
  const Tensor x = input({16, 5});
  const Tensor shifted = add(matmul(input({16, 8}), weight({8, 5})), x);
  const Tensor y = matmul(shifted, weight({5, 8}));
  const auto overflows_for = [&](float value) {
    std::vector<float> elements(80);
    elements.back() = value;
    run({y}, {Value({16, 5}, elements), Value({16, 8}, std::vector<float>(128))}, false);
    return overflows_.size();
  };
  for (const float fits : {65519.996F, -65519.996F, INFINITY, -INFINITY, NAN})
    EXPECT_EQ(overflows_for(fits), 0) << fits;
  for (const float beyond : {65520.0F, -65520.0F, -3.4e38F}) EXPECT_EQ(overflows_for(beyond), 1) << beyond;
}

INSTANTIATE_TEST_SUITE_P(, Halves,
                         ::testing::Values(Mode{"fp16", false, true},
                                           Mode{"fp16_with_layout", false, true, true},
                                           Mode{"floor_fp16", true, true}),
                         ::testing::PrintToStringParamName());

/// Between its layers, float16 holds every value exactly until the inputs pass `kLarge`.
class Overflows : public GpuTest {
 protected:
  static constexpr int kLarge = 100'000;

  [[nodiscard]] DeviceValue on_device(const vk::Buffer& buffer) const {
    return {.shape = {2, 8}, .range = buffer.range()};
  }

  [[nodiscard]] std::vector<float> output() const {
    std::vector<float> values(16);
    device().stream().download(y_.range(), std::as_writable_bytes(std::span(values)));
    return values;
  }

  const CountingModel model_{.layers = 24};
  Session session_ = model_.load({.precision = Precision::fp16, .vulkan_device = device()});
  const vk::Buffer x_{device(), 64};
  const vk::Buffer y_{device(), 64};
};

TEST_F(Overflows, GetRunsAgainThoughTheFeedsAndTheSessionAreGone) {
  std::vector<float> x = CountingModel::input(2, kLarge);
  const Feeds feeds{{"x", Value(float32, {2, 8}, std::as_bytes(std::span(x)))}};
  PendingRun first = session_.run_async(feeds);
  PendingRun second = session_.run_async(CountingModel::feeds(2, 2 * kLarge));
  std::ranges::fill(x, 0);
  session_ = CountingModel().load();
  EXPECT_EQ(floats_of(second.get().at(0)), model_.answer(2, 2 * kLarge));
  EXPECT_EQ(floats_of(first.get().at(0)), model_.answer(2, kLarge));
}

TEST_F(Overflows, ARunThatIsRepeatedDoesNotReadAFeedThatTheHostPassedOn) {
  using namespace onnx::test;
  const Messages nodes{node("SequenceConstruct", {"x"}, {"list"}),
                       node("SequenceAt", {"list", "zero"}, {"same"}),
                       node("MatMul", {"same", "w"}, {"product"}), node("MatMul", {"product", "w"}, {"y"})};
  std::vector<float> identity(64);
  for (size_t i = 0; i < identity.size(); i += 9) identity[i] = 1;
  const Messages weights{raw_tensor("zero", {}, std::vector<int64_t>{0}), raw_tensor("w", {8, 8}, identity)};
  Session session(
      model(graph(nodes, {declared("x", kFloat, {2, 8})}, {declared("y", kFloat, {2, 8})}, weights)).bytes(),
      {.precision = Precision::fp16, .vulkan_device = device()});
  std::vector<float> x = CountingModel::input(2, kLarge);
  PendingRun run = session.run_async({{"x", Value(float32, {2, 8}, std::as_bytes(std::span(x)))}});
  std::ranges::fill(x, 0);
  EXPECT_EQ(floats_of(run.get().at(0)), CountingModel::input(2, kLarge));
  EXPECT_GT(session.stats().at("float16_overflows"), 0);
}

TEST_F(Overflows, ThreadsThatOverflowTogetherCompileNoMoreThanOneWould) {
  model_.expect_right_run(session_, 2, 1);
  std::vector<std::jthread> threads;
  threads.reserve(4);
  for (int i = 0; i < 4; ++i)
    threads.emplace_back([&, i] { model_.expect_right_run(session_, 2, kLarge + i); });
  threads.clear();
  EXPECT_LE(session_.stats().at("lowerings"), 4);
}

TEST_F(Overflows, ARunIntoTheCallersBuffersNamesTheNodeAndSucceedsNextTime) {
  const auto start = [&] {
    return session_.run_bound(CountingModel::feeds(2, kLarge), {.outputs = {{"y", on_device(y_)}}});
  };
  EXPECT_FAILS(OverflowError, "'product1'", start().get());
  start().get();
  EXPECT_EQ(output(), model_.answer(2, kLarge));
}

TEST_F(Overflows, ARunThatIsDroppedStillWidensTheSession) {
  for (int run = 0; run < 2; ++run)
    session_.run_bound(CountingModel::feeds(2, kLarge), {.outputs = {{"y", on_device(y_)}}});
  EXPECT_EQ(output(), model_.answer(2, kLarge));
  EXPECT_EQ(session_.stats().at("float16_overflows"), 1);
}

TEST_F(Overflows, ARunFromTheCallersBuffersRecoversThoughTheyAreOverwritten) {
  device().stream().upload(x_.range(), CountingModel::feeds(2, kLarge).at("x").bytes());
  PendingRun pending = session_.run_bound({}, {.inputs = {{"x", on_device(x_)}}});
  device().stream().upload(x_.range(), CountingModel::feeds(2, 0).at("x").bytes());
  device().stream().flush();
  EXPECT_EQ(floats_of(pending.get().at(0)), model_.answer(2, kLarge));
}

}  // namespace
}  // namespace pumice::testing
