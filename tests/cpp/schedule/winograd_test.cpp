#include <gtest/gtest.h>

#include "devices.hpp"
#include "graphs.hpp"
#include "schedule/families.hpp"
#include "schedule/scheduler.hpp"

namespace pumice::testing {
namespace {

/// The kernels of one convolution, of which the first copies its input.
std::vector<schedule::Candidates> kernels_on(const target::DeviceFacts& device, std::string_view family) {
  ir::Graph graph;
  graph.outputs = {conv(add_input(graph, {1, 256, 112, 112}), weight({256, 256, 3, 3}))};
  const schedule::PerformanceModel& model = schedule::family_model(family);
  const target::CompileOptions options{.precision = Precision::fp16, .verifies = true};
  return schedule::schedule(passes::optimise(graph, fusion_limits(device, model), options), device, model,
                            options)
      .kernels;
}

TEST(WinogradSchedule, IsOnlyForGpusWithoutCooperativeMatrices) {
  EXPECT_EQ(kernels_on(large_gpu({}), "other").size(), 4);
  EXPECT_EQ(kernels_on(large_gpu({cooperative_unit({16, 16, 16})}), "other").size(), 2);
  EXPECT_EQ(kernels_on(large_gpu({}), "software").size(), 2);
}

TEST(WinogradSchedule, BothTransformsReuseTheirLoads) {
  const std::vector<schedule::Candidates> kernels = kernels_on(large_gpu({}), "other");
  for (const size_t transform : {1, 3}) {
    const schedule::Mapping& mapping = kernels.at(transform).front().dispatches.front().mapping;
    EXPECT_TRUE(std::get<schedule::LoopMapping>(mapping).coarsened_axis) << transform;
  }
}

}  // namespace
}  // namespace pumice::testing
