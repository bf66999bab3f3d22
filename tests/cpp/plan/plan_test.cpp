// The compiler against invented targets, with no device.
#include <gtest/gtest.h>

#include <algorithm>

#include "devices.hpp"
#include "graphs.hpp"
#include "plan/arena.hpp"
#include "plan/compile.hpp"
#include "plan/run_plan.hpp"
#include "schedule/families.hpp"
#include "test_support.hpp"

namespace pumice::testing {
namespace {

using Symbols = std::vector<int64_t>;

const target::DeviceFacts& floor_device() {
  static const target::DeviceFacts kDevice;
  return kDevice;
}

const target::DeviceFacts& tensor_cores() {
  static const target::DeviceFacts kDevice = large_gpu({cooperative_unit({16, 16, 16})});
  return kDevice;
}

plan::Program compile(const ir::Graph& graph, const target::DeviceFacts& device, bool narrows,
                      bool unoptimised = false) {
  return plan::compile(graph, device, schedule::family_model("nvidia"),
                       {.precision = narrows ? Precision::fp16 : Precision::model,
                        .unoptimised = unoptimised,
                        .verifies = true});
}

ir::Graph layers(const Expr& rows, int count) {
  ir::Graph graph;
  Tensor x = add_input(graph, {rows, 256});
  for (int i = 0; i < count; ++i) x = relu(matmul(x, weight({256, 256}, i))).with_origin("layer */ #error");
  graph.outputs = {x};
  return graph;
}

TEST(Compile, TensorCoresAreUsedOnlyWherePrecisionAndDeviceAllow) {
  const auto uses_them = [](const target::DeviceFacts& device, bool narrow) {
    return contains(compile(layers(64, 1), device, narrow).shaders.at(0).glsl, "coopMatMulAdd");
  };
  EXPECT_TRUE(uses_them(tensor_cores(), true));
  EXPECT_FALSE(uses_them(tensor_cores(), false));
  EXPECT_FALSE(uses_them(floor_device(), true));
}

TEST(Compile, RepeatedLayersShareAShaderThatHasNoNameFromTheModel) {
  const plan::Program program = compile(layers(64, 6), floor_device(), false);
  ASSERT_EQ(program.shaders.size(), 1);
  EXPECT_FALSE(contains(program.shaders[0].glsl, "#error"));
}

TEST(Compile, AConvolutionBetweenOthersMovesOnlyWholeVectors) {
  ir::Graph graph;
  Tensor x = add_input(graph, {1, 16, expr::symbol(0, 9), expr::symbol(1, 9)});
  for (int i = 0; i < 3; ++i) x = relu(conv(x, weight({16, 16, 3, 3}, i)));
  graph.outputs = {x};
  const plan::Program program = compile(graph, tensor_cores(), true);
  const std::string& glsl =
      program.shaders[plan::plan_run(program, Symbols{9, 9}, tensor_cores()).launches.at(2).dispatch->shader]
          .glsl;
  EXPECT_TRUE(contains(glsl, "x4[]"));
  EXPECT_FALSE(contains(glsl, "x1[]") || contains(glsl, "x2[]") || contains(glsl, "unpackHalf2x16(t"));
}

TEST(Plan, ADynamicMatmulChangesTileWithItsSizeWhicheverSizeCameFirst) {
  for (const int64_t example : {512, 16384}) {
    const plan::Program program = compile(layers(expr::symbol(0, example), 1), tensor_cores(), true);
    const auto shader_for = [&](int64_t rows) {
      return plan::plan_run(program, Symbols{rows}, tensor_cores()).launches.at(0).dispatch->shader;
    };
    EXPECT_NE(shader_for(16), shader_for(16384));
    EXPECT_EQ(std::ranges::count_if(program.buffers,
                                    [](const plan::Buffer& each) { return each.weight.has_value(); }),
              1);
  }
}

TEST(Plan, MatmulsOfOneTensorAreTiledForTheirShareOfTheDevice) {
  const auto groups_of_one = [](int products) {
    ir::Graph graph;
    const Tensor x = add_input(graph, {256, 256});
    for (int i = 0; i < products; ++i) graph.outputs.push_back(matmul(x, weight({256, 256}, i)));
    const plan::Program program = compile(graph, tensor_cores(), true);
    return plan::plan_run(program, {}, tensor_cores()).launches.at(0).grid[0];
  };
  EXPECT_LT(groups_of_one(8), groups_of_one(1));
}

TEST(Plan, IndependentKernelsShareABarrierGroup) {
  ir::Graph graph;
  const Tensor x = add_input(graph, {8, 8});
  graph.outputs = {matmul(matmul(x, weight({8, 8}, 1)), matmul(x, weight({8, 8}, 2)))};
  const plan::Program program = compile(graph, floor_device(), false);
  std::vector<size_t> groups;
  for (const plan::Launch& launch : plan::plan_run(program, {}, floor_device()).launches)
    groups.push_back(launch.barrier_group);
  EXPECT_EQ(groups, (std::vector<size_t>{0, 0, 1}));
}

TEST(Plan, AChainNeedsMemoryForTwoTensors) {
  const plan::Program program = compile(layers(64, 10), floor_device(), false);
  EXPECT_EQ(plan::plan_run(program, {}, floor_device()).arena_bytes, 2 * 64 * 256 * 4);
}

TEST(Plan, UnoptimisedNothingIsFusedOrShared) {
  const plan::RunPlan usual =
      plan::plan_run(compile(layers(64, 10), floor_device(), false), {}, floor_device());
  const plan::RunPlan plain =
      plan::plan_run(compile(layers(64, 10), floor_device(), false, true), {}, floor_device());
  EXPECT_GE(plain.launches.size(), 2 * usual.launches.size());
  EXPECT_EQ(plain.arena_bytes, (plain.launches.size() + 1) * 64 * 256 * 4);
}

TEST(Plan, GridsAndTensorsKeepToTheLimits) {
  ir::Graph graph;
  graph.outputs = {softmax(add_input(graph, {expr::symbol(0, 1), 100}), 1).with_origin("scores")};
  const plan::Program program = compile(graph, floor_device(), false);
  const auto [x, y, z] =
      plan::plan_run(program, Symbols{330000}, {.limits = {.workgroups_per_axis = 1000}}).launches.at(0).grid;
  EXPECT_TRUE(x <= 1000 && y > 1 && z == 1);
  EXPECT_TRUE(plan::plan_run(program, Symbols{0}, floor_device()).launches.empty());
  EXPECT_TRUE(program.size_guards.hold_for(Symbols{330000}));
  EXPECT_FALSE(program.size_guards.hold_for(Symbols{340000})) << "the tensor needs a second binding";
}

TEST(Compile, ATensorBeyondTheDevicesBindingsOr32BitIndicesIsRefused) {
  const auto compile_rows = [](int64_t rows, const target::DeviceFacts& device) {
    ir::Graph graph;
    graph.outputs = {relu(add_input(graph, {expr::symbol(0, rows), 1000})).with_origin("big")};
    return compile(graph, device, false);
  };
  EXPECT_FAILS(UnsupportedError, "at most 131072 bytes on this device",
               compile_rows(40, {.limits = {.binding_bytes = 4096}}));
  EXPECT_FAILS(UnsupportedError, "[600000, 1000]", compile_rows(600'000, tensor_cores()));
  ir::Graph outer_product_sum;
  const Tensor x = add_input(outer_product_sum, {50'000});
  const Tensor outer = ir::map({50'000, 50'000}, [&](const Indices& at) { return x({at[0]}) * x({at[1]}); });
  outer_product_sum.outputs = {reduce_along(ir::Reducer::sum, ir::reshape(outer, {outer.size()}), 0)};
  EXPECT_FAILS(UnsupportedError, "a GPU counts to 2147483647",
               compile(outer_product_sum, tensor_cores(), false));
  EXPECT_FALSE(compile_rows(1, tensor_cores()).size_guards.hold_for(Symbols{600'000}));
}

TEST(Compile, OnlyTheKernelWithARejectedShaderTakesItsNextCandidate) {
  ir::Graph graph;
  graph.outputs = {
      matmul(relu(matmul(add_input(graph, {256, 256}), weight({256, 128}))), weight({128, 512}))};
  const plan::Compilation compilation(graph, tensor_cores(), schedule::family_model("nvidia"),
                                      {.precision = Precision::fp16});
  const plan::Program usual = compilation.program();
  ASSERT_EQ(usual.shaders.size(), 2);
  const plan::Program changed = compilation.program({usual.shaders[0].digest});
  ASSERT_EQ(changed.shaders.size(), 2);
  EXPECT_NE(changed.shaders[0].digest, usual.shaders[0].digest);
  EXPECT_EQ(changed.shaders[1].digest, usual.shaders[1].digest);
}

TEST(Plan, TheMergeOfSplitKFollowsItsMatmulAndReadsItsScratchTensor) {
  ir::Graph graph;
  graph.outputs = {relu(matmul(add_input(graph, {196, 13824}), weight({13824, 512})))};
  const plan::Program program = compile(graph, tensor_cores(), true);
  const std::vector<plan::Launch> launches = plan::plan_run(program, {}, tensor_cores()).launches;
  ASSERT_EQ(launches.size(), 2);
  EXPECT_LT(launches[0].barrier_group, launches[1].barrier_group);
  EXPECT_EQ(launches[1].dispatch->buffers,
            (std::vector{program.results[0], launches[0].dispatch->buffers[0]}));
  EXPECT_EQ(launches[0].operations, int64_t{2} * 196 * 13824 * 512);
}

TEST(Arena, BuffersThatLiveTogetherNeverOverlap) {
  for (unsigned seed = 0; seed < 100; ++seed) {
    std::mt19937 random(seed);
    std::vector<plan::Lifetime> lives(40);
    for (plan::Lifetime& life : lives) {
      life.first = random() % 20;
      life.last = life.first + (random() % 6);
      life.bytes = 1 + static_cast<int64_t>(random() % 3000);
    }
    const auto [offsets, bytes, live_bytes] = plan::place_in_arena(lives, 256);
    EXPECT_LE(live_bytes, bytes);
    for (size_t a = 0; a < lives.size(); ++a) {
      ASSERT_TRUE(offsets[a] % 256 == 0 && offsets[a] + lives[a].bytes <= bytes);
      for (size_t b = 0; b < a; ++b) {
        ASSERT_TRUE(lives[a].last < lives[b].first || lives[b].last < lives[a].first ||
                    offsets[a] + lives[a].bytes <= offsets[b] || offsets[b] + lives[b].bytes <= offsets[a]);
      }
    }
  }
}

}  // namespace
}  // namespace pumice::testing
