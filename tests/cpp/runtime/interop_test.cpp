// Sessions on an application's own device and buffers.
#include "runtime/counting_model.hpp"
#include "vk/spy.hpp"

namespace pumice::testing {
namespace {

using namespace onnx::test;

/// The largest alignment that a device may ask for.
constexpr uint64_t kSlot = 256;
constexpr float kUntouched = -7;

/// The application is another Device, so that the validation layer sees both sides' use of the queue.
/// The session gets only its raw handles. The parameter is the profile.
class Interop : public GpuTest, public ::testing::WithParamInterface<std::string> {
 protected:
  Interop() { write(0, std::vector(frame.size() / sizeof(float), kUntouched)); }

  void TearDown() override {
    EXPECT_EQ(stat("validation_messages", application) + stat("validation_messages", adopted), 0);
  }

  [[nodiscard]] DeviceValue at(uint64_t slot, Sizes shape) const {
    return {.shape = std::move(shape), .range = view.range(slot * kSlot, kSlot)};
  }

  /// With the application's own commands, which nobody waits for.
  void write(uint64_t slot, const std::vector<float>& values) const {
    const auto bytes = std::as_bytes(std::span(values));
    application.stream().upload(frame.range(slot * kSlot, bytes.size()), bytes);
    application.stream().flush();
  }

  [[nodiscard]] std::vector<float> read(uint64_t slot, size_t count) const {
    std::vector<float> values(count);
    const auto bytes = std::as_writable_bytes(std::span(values));
    application.stream().download(frame.range(slot * kSlot, bytes.size()), bytes);
    return values;
  }

  /// A model from x[n] to the outputs a[n] and b[n].
  [[nodiscard]] Session load(const Messages& nodes, const Messages& weights = {}) const {
    const Messages outputs{declared("a", kFloat, {-1}), declared("b", kFloat, {-1})};
    return Session(model(graph(nodes, {declared("x", kFloat, {-1})}, outputs, weights)).bytes(), options);
  }

  Spy spy;
  const vk::Device application = spy.open({.disabled_features = {"unified_memory"}});
  const vk::Buffer frame{application, 4 * kSlot};
  const vk::Device adopted =
      vk::Device::adopt(application.handles(), application.capabilities().features, {.profile = GetParam()});
  const vk::Buffer view = vk::Buffer::adopt(adopted, frame.handle(), frame.size());
  const SessionOptions options{.vulkan_device = adopted};
  const CountingModel counting;
  const Sizes three_rows{3, CountingModel::kColumns};
};

INSTANTIATE_TEST_SUITE_P(, Interop, ::testing::Values("", "floor"),
                         [](const auto& info) { return info.param.empty() ? "native" : info.param; });

TEST_P(Interop, OutputsAreBoundWhicheverSegmentOrHostOperatorMakesThem) {
  Session session = load({node("Neg", {"x"}, {"a"}), node("SequenceConstruct", {"a", "x"}, {"both"}),
                          node("ConcatFromSequence", {"both"}, {"b"}, {attribute("axis", 0)})});
  write(0, {1, 2, 3});
  session.run_bound({}, {.inputs = {{"x", at(0, {3})}}, .outputs = {{"a", at(1, {3})}, {"b", at(2, {6})}}})
      .get();
  EXPECT_EQ(read(1, 3), (std::vector<float>{-1, -2, -3}));
  EXPECT_EQ(read(2, 6), (std::vector<float>{-1, -2, -3, 1, 2, 3}));
  EXPECT_FAILS(ArgumentError, "bound as",
               session.run_bound({}, {.inputs = {{"x", at(0, {3})}}, .outputs = {{"b", at(2, {5})}}}));
}

TEST_P(Interop, ASessionReadsAndWritesTheApplicationsBufferWithoutACopy) {
  Session session = counting.load(options);
  const auto run_frame = [&](int number) {
    const uint64_t input = number % 2;
    write(input, CountingModel::input(3, number));
    const int copies = spy.CmdCopyBuffer.calls;
    PendingRun run = session.run_bound(
        {}, {.inputs = {{"x", at(input, three_rows)}}, .outputs = {{"y", at(2, three_rows)}}});
    const int copied = spy.CmdCopyBuffer.calls - copies;
    // The queue alone orders this read after the run.
    EXPECT_EQ(read(2, 24), counting.answer(3, number));
    EXPECT_TRUE(run.get().empty());
    return copied;
  };
  run_frame(0);  // Uploads the weights.
  adopted.trim();
  for (int number = 1; number < 5; ++number) EXPECT_EQ(run_frame(number), 0);
  EXPECT_EQ(stat("host_bytes", adopted), 0);
  EXPECT_EQ(session.stats().at("dispatches"), counting.layers);
  EXPECT_EQ(session.stats().at("recordings"), 2);
  EXPECT_EQ(read(2, 25).back(), kUntouched);
  EXPECT_EQ(read(0, 24), CountingModel::input(3, 4));
  EXPECT_EQ(spy.CreateDevice.calls, 1);
}

TEST_P(Interop, AnOutputOfUnknownShapeIsAllocatedByTheCaller) {
  Session session = counting.load(options);
  std::vector<Sizes> asked;
  const OutputAllocator allocate = [&](ElementType, const Sizes& shape) {
    asked.push_back(shape);
    return at(1, shape).range;
  };
  EXPECT_TRUE(
      session.run_bound(CountingModel::feeds(3, 2), {.allocated_outputs = {{"y", allocate}}}).get().empty());
  EXPECT_EQ(asked, std::vector<Sizes>{three_rows});
  EXPECT_EQ(read(1, 24), counting.answer(3, 2));
}

TEST_P(Interop, SmallResultsAndInputsInMappableMemoryNeedNoCopy) {
  Session session = counting.load(options);
  counting.expect_right_run(session, 2000, 1);  // Uploads the weights.
  const auto copies_for = [&](int64_t rows) {
    const int before = spy.CmdCopyBuffer.calls;
    counting.expect_right_run(session, rows, 1);
    return spy.CmdCopyBuffer.calls - before;
  };
  const int of_the_input = adopted.capabilities().features.mappable_memory ? 0 : 1;
  EXPECT_EQ(copies_for(3), of_the_input);
  EXPECT_EQ(copies_for(1999), of_the_input + 1);
}

TEST_P(Interop, EitherSideMayStayOnTheHost) {
  Session session = counting.load(options);
  const vk::Buffer own(adopted, kSlot);
  const std::vector<float> x = CountingModel::input(3, 1);
  EXPECT_TRUE(
      session.run_bound(CountingModel::feeds(3, 2), {.outputs = {{"y", at(1, three_rows)}}}).get().empty());
  EXPECT_EQ(read(1, 24), counting.answer(3, 2));

  // Left unflushed, which the run must make up for.
  adopted.stream().upload(own.range(0, x.size() * sizeof(float)), std::as_bytes(std::span(x)));
  const DeviceValue input{.shape = three_rows, .range = own.range()};
  EXPECT_EQ(floats_of(session.run_bound({}, {.inputs = {{"x", input}}}).get().at(0)), counting.answer(3, 1));
}

TEST_P(Interop, OutputsThatNeedNoKernelOfTheirOwnAreWrittenToo) {
  const std::vector<float> x{1, 2, 3, 4, 5};
  const std::vector<float> negated{-1, -2, -3, -4, -5};
  const auto expect_outputs = [&](Session session, const std::vector<float>& a, const std::vector<float>& b) {
    for (const bool binds_b : {true, false}) {
      for (const bool binds_x : {true, false}) {
        write(0, x);
        for (const uint64_t slot : {1, 2}) write(slot, std::vector(5, kUntouched));
        DeviceBindings bindings{.outputs = {{"a", at(1, {5})}}};
        if (binds_b) bindings.outputs.emplace("b", at(2, {5}));
        if (binds_x) bindings.inputs.emplace("x", at(0, {5}));
        const auto rest = session.run_bound(binds_x ? Feeds() : Feeds{{"x", Value({5}, x)}}, bindings).get();
        EXPECT_EQ(read(1, 5), a);
        EXPECT_EQ(binds_b ? read(2, 5) : floats_of(rest.at(0)), b);
      }
    }
  };
  const Message negate = node("Neg", {"x"}, {"b"});
  expect_outputs(load({negate, node("Identity", {"b"}, {"a"})}), negated, negated);
  expect_outputs(load({negate, node("Identity", {"x"}, {"a"})}), x, negated);
  expect_outputs(load({node("Identity", {"x"}, {"a"}), node("Identity", {"x"}, {"b"})}), x, x);
  expect_outputs(
      load({node("Identity", {"w"}, {"a"}), node("Identity", {"x"}, {"b"})}, {raw_tensor("w", {5}, negated)}),
      negated, x);
}

TEST_P(Interop, DroppingARunWaitsForAnOutputThatIsOnlyCopied) {
  Session constant = load({node("Identity", {"w"}, {"a"}), node("Identity", {"w"}, {"b"})},
                          {raw_tensor("w", {5}, std::vector(5, 1.0F))});
  spy.hold_fences();
  std::optional run = constant.run_bound({}, {.inputs = {{"x", at(0, {5})}}, .outputs = {{"a", at(1, {5})}}});
  const int waits = spy.WaitForFences.calls;
  run.reset();
  EXPECT_GT(spy.WaitForFences.calls, waits);
  spy.release_fences();
}

TEST_P(Interop, WrongBindingsAreRefusedAndTheSessionCarriesOn) {
  Session session = load({node("Neg", {"x"}, {"a"}), node("Relu", {"x"}, {"b"})});
  const auto run = [&](const DeviceValue& x, std::map<std::string, DeviceValue> outputs = {}) {
    return session.run_bound({}, {.inputs = {{"x", x}}, .outputs = std::move(outputs)}).get();
  };
  const DeviceValue x = at(0, {5});
  const auto over = [&](const vk::BufferRange& range) { return DeviceValue{.shape = {5}, .range = range}; };
  const vk::Buffer unbound = vk::Buffer::unbound(adopted, kSlot);

  EXPECT_FAILS(ArgumentError, "no input 'z'", session.run_bound({}, {.inputs = {{"z", x}}}));
  EXPECT_FAILS(ArgumentError, "'x' is missing", session.run_bound({}, {}));
  EXPECT_FAILS(ArgumentError, "both fed and bound",
               session.run_bound({{"x", Value({1}, std::vector{1.0F})}}, {.inputs = {{"x", x}}}));
  EXPECT_FAILS(ArgumentError, "'x' is int32", run({ElementType::int32, {5}, x.range}));
  EXPECT_FAILS(ArgumentError, "has the shape [1, 5]", run(at(0, {1, 5})));
  EXPECT_FAILS(ArgumentError, "has 20 bytes, but needs 32", run(over(view.range(0, 20))));
  EXPECT_FAILS(ArgumentError, "'x' starts at 2", run(over(view.range(2, 32))));
  EXPECT_FAILS(ArgumentError, "another device", run(over(frame.range())));
  EXPECT_FAILS(ArgumentError, "no memory", run(over(unbound.range())));
  EXPECT_FAILS(ArgumentError, "no output 'z'", run(x, {{"z", at(1, {5})}}));
  EXPECT_FAILS(ArgumentError, "but is float32 of shape [5]", run(x, {{"a", at(1, {4})}}));
  EXPECT_FAILS(ArgumentError, "'a' has 0 bytes", run(x, {{"a", over({})}}));
  EXPECT_FAILS(ArgumentError, "'a' overlaps 'x'", run(x, {{"a", x}}));
  EXPECT_FAILS(ArgumentError, "'b' overlaps 'a'", run(x, {{"a", at(1, {5})}, {"b", at(1, {5})}}));
  EXPECT_FAILS(ArgumentError, "reference", counting.load({.device = "reference"}).run_bound({}, {}));

  // Only the bytes that a tensor takes count as its own.
  write(0, {1, -2, 3, -4, 5});
  EXPECT_EQ(floats_of(run(over(view.range()), {{"a", at(1, {5})}}).at(0)),
            (std::vector<float>{1, 0, 3, 0, 5}));
  EXPECT_EQ(read(1, 5), (std::vector<float>{-1, 2, -3, 4, -5}));
}

}  // namespace
}  // namespace pumice::testing
