// Winograd convolutions on the device.
#include "runtime/kernels.hpp"

namespace pumice::testing {
namespace {

class WinogradKernels : public Kernels {
 protected:
  WinogradKernels() {
    std::erase_if(facts_.matrix_units, [](const target::MatrixUnit& unit) {
      return unit.kind != target::UnitKind::per_invocation;
    });
    performance_.winograd_channels = 8;
    performance_.fewest_winograd_tiles = 1;
  }

  /// A copy of the input, and three kernels.
  static constexpr int64_t kDispatches = 4;
};

TEST_P(WinogradKernels, AgreeAtOddSizesWithAnEpilogue) {
  const Tensor y = add(conv(input({2, 12, 7, 9}), weight({10, 12, 3, 3})), weight({10, 1, 1}));
  expect_agreement({relu(add(y, input(y.shape())))});
  EXPECT_EQ(dispatches_, kDispatches);
}

TEST_P(WinogradKernels, AgreeInAChainAtDynamicSizes) {
  const Tensor hidden = relu(conv(input({k_, 8, m_, n_}), weight({16, 8, 3, 3})));
  expect_agreement({conv(hidden, weight({8, 16, 3, 3}))}, {{1, 1, 1}, {6, 3, 2}, {41, 50, 1}});
  EXPECT_EQ(dispatches_, kDispatches + 3);
}

TEST_P(WinogradKernels, AnOverflowInTheInputTransformNamesTheConvolution) {
  // The pixels and the results fit float16, but the sum of four pixels does not.
  const Tensor small = ir::constant(Value({8, 8, 3, 3}, std::vector<float>(576, 1.0F / 128)));
  const Tensor sums = conv(input({1, 8, 6, 6}), small);
  const Tensor y = add(sums, weight({8, 1, 1})).with_origin("conv");
  const std::vector<Value> inputs{Value({1, 8, 6, 6}, std::vector<float>(288, 30000))};
  const auto loaded = load({y});
  const runtime::GpuRun run = runner_->start({.loaded = loaded}, pointers_to(inputs));
  const std::vector<size_t> overflows = run.finish().overflows();
  ASSERT_FALSE(overflows.empty());
  EXPECT_EQ(loaded->program.overflow_checks[overflows.front()].nodes, std::vector<std::string>{"conv"});
}

INSTANTIATE_TEST_SUITE_P(, WinogradKernels,
                         ::testing::Values(Mode{"fp16", false, true}, Mode{"floor_fp16", true, true}),
                         ::testing::PrintToStringParamName());

}  // namespace
}  // namespace pumice::testing
