// The compiler against invented targets, with no device.
#include <gtest/gtest.h>

#include <algorithm>

#include "graphs.hpp"
#include "plan/arena.hpp"
#include "plan/run_plan.hpp"
#include "test_support.hpp"

namespace pumice::testing {
namespace {

using Symbols = std::vector<int64_t>;

constexpr codegen::Target kFloor;
constexpr codegen::Target kTensorCores{.group_invocations = 1024,
                                       .shared_bytes = 49152,
                                       .binding_bytes = int64_t{1} << 32,
                                       .cores = 128,
                                       .fragment = codegen::Extent3{16, 16, 16},
                                       .subgroup_size = 32};

ir::Graph layers(const Expr& rows, int count) {
  ir::Graph graph;
  Tensor x = add_input(graph, {rows, 256});
  for (int i = 0; i < count; ++i) x = relu(matmul(x, weight({256, 256}, i))).with_origin("layer */ #error");
  graph.outputs = {x};
  return graph;
}

TEST(Compile, TensorCoresAreUsedOnlyWherePrecisionAndDeviceAllow) {
  const auto uses_them = [](const codegen::Target& target, bool narrow) {
    return contains(plan::compile(layers(64, 1), target, narrow).shaders.at(0).glsl, "#define COOPERATIVE 1");
  };
  EXPECT_TRUE(uses_them(kTensorCores, true));
  EXPECT_FALSE(uses_them(kTensorCores, false));
  EXPECT_FALSE(uses_them(kFloor, true));
}

TEST(Compile, RepeatedLayersShareAShaderThatHasNoNameFromTheModel) {
  const plan::Program program = plan::compile(layers(64, 6), kFloor, false);
  ASSERT_EQ(program.shaders.size(), 1);
  EXPECT_FALSE(contains(program.shaders[0].glsl, "#error"));
}

TEST(Compile, AConvolutionBetweenOthersMovesOnlyWholeVectors) {
  ir::Graph graph;
  Tensor x = add_input(graph, {1, 16, expr::symbol(0, 9), expr::symbol(1, 9)});
  for (int i = 0; i < 3; ++i) x = relu(conv(x, weight({16, 16, 3, 3}, i)));
  graph.outputs = {x};
  const plan::Program program = plan::compile(graph, kTensorCores, true);
  const std::string& glsl =
      program.shaders[plan::plan_run(program, Symbols{9, 9}, kTensorCores).launches.at(2).dispatch->shader]
          .glsl;
  EXPECT_TRUE(contains(glsl, "x4[]"));
  EXPECT_FALSE(contains(glsl, "x1[]") || contains(glsl, "x2[]") || contains(glsl, "unpackHalf2x16(t"));
}

TEST(Plan, ADynamicProductChangesTileWithItsSizeWhicheverSizeCameFirst) {
  for (const int64_t example : {16, 16384}) {
    const plan::Program program = plan::compile(layers(expr::symbol(0, example), 1), kTensorCores, true);
    const auto shader_for = [&](int64_t rows) {
      return plan::plan_run(program, Symbols{rows}, kTensorCores).launches.at(0).dispatch->shader;
    };
    EXPECT_NE(shader_for(16), shader_for(16384));
    EXPECT_EQ(std::ranges::count_if(program.buffers,
                                    [](const plan::Buffer& each) { return each.weight.has_value(); }),
              1);
  }
}

TEST(Plan, ProductsOfOneTensorAreTiledForTheirShareOfTheDevice) {
  const auto groups_of_one = [](int products) {
    ir::Graph graph;
    const Tensor x = add_input(graph, {256, 256});
    for (int i = 0; i < products; ++i) graph.outputs.push_back(matmul(x, weight({256, 256}, i)));
    const plan::Program program = plan::compile(graph, kTensorCores, true);
    return plan::plan_run(program, {}, kTensorCores).launches.at(0).grid[0];
  };
  EXPECT_LT(groups_of_one(8), groups_of_one(1));
}

TEST(Plan, IndependentKernelsShareAWave) {
  ir::Graph graph;
  const Tensor x = add_input(graph, {8, 8});
  graph.outputs = {matmul(matmul(x, weight({8, 8}, 1)), matmul(x, weight({8, 8}, 2)))};
  const plan::Program program = plan::compile(graph, kFloor, false);
  std::vector<size_t> waves;
  for (const plan::Launch& launch : plan::plan_run(program, {}, kFloor).launches)
    waves.push_back(launch.wave);
  EXPECT_EQ(waves, (std::vector<size_t>{0, 0, 1}));
}

TEST(Plan, AChainNeedsMemoryForTwoTensors) {
  const plan::Program program = plan::compile(layers(64, 10), kFloor, false);
  EXPECT_EQ(plan::plan_run(program, {}, kFloor).arena_bytes, 2 * 64 * 256 * 4);
}

TEST(Plan, UnoptimisedNothingIsFusedOrShared) {
  const plan::RunPlan usual = plan::plan_run(plan::compile(layers(64, 10), kFloor, false), {}, kFloor);
  const plan::RunPlan plain =
      plan::plan_run(plan::compile(layers(64, 10), kFloor, false, {.unoptimised = true}), {}, kFloor);
  EXPECT_GE(plain.launches.size(), 2 * usual.launches.size());
  EXPECT_EQ(plain.arena_bytes, (plain.launches.size() + 1) * 64 * 256 * 4);
}

TEST(Plan, GridsAndTensorsKeepToTheLimits) {
  ir::Graph graph;
  graph.outputs = {softmax(add_input(graph, {expr::symbol(0, 1), 100}), 1).with_origin("scores")};
  const plan::Program program = plan::compile(graph, kFloor, false);
  const auto [x, y, z] =
      plan::plan_run(program, Symbols{330000}, {.groups_per_axis = 1000}).launches.at(0).grid;
  EXPECT_TRUE(x <= 1000 && y > 1 && z == 1);
  EXPECT_TRUE(plan::plan_run(program, Symbols{0}, kFloor).launches.empty());
  EXPECT_FAILS(UnsupportedError, "[340000, 100]", plan::plan_run(program, Symbols{340000}, kFloor));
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
