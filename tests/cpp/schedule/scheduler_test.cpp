// The scheduler against invented devices.
#include "schedule/scheduler.hpp"

#include <gtest/gtest.h>

#include <cmath>
#include <map>
#include <numeric>

#include "devices.hpp"
#include "eval/evaluate.hpp"
#include "expr/walk.hpp"
#include "graphs.hpp"
#include "schedule/attention_tiles.hpp"
#include "schedule/families.hpp"
#include "schedule/matmul_tiles.hpp"
#include "support/format.hpp"
#include "support/rounding.hpp"
#include "test_support.hpp"

namespace pumice::testing {
namespace {

using schedule::Candidate;
using schedule::Candidates;
using schedule::MatmulMapping;

class Scheduler : public ::testing::Test {
 protected:
  Tensor input(ir::Shape shape) { return add_input(graph_, std::move(shape)); }

  const std::vector<Candidates>& kernels_for(std::vector<Tensor> outputs) {
    graph_.outputs = std::move(outputs);
    const target::CompileOptions options{
        .precision = Precision::fp16,
        .verifies = true,
        .on_dump = [&](std::string_view pass, const std::string& dump) { dumps_[std::string(pass)] = dump; }};
    scheduled_ = schedule::schedule(passes::optimise(graph_, fusion_limits(device_, model_), options),
                                    device_, model_, options);
    return scheduled_.kernels;
  }

  /// The candidate that a run takes if its only symbol has this value.
  static const Candidate& chosen(const Candidates& candidates, int64_t symbol = 0) {
    return *std::ranges::find_if(candidates, [&](const Candidate& each) {
      return expr::evaluate(each.condition, std::array{symbol}) != 0;
    });
  }

  static const MatmulMapping& matmul_of(const Candidate& candidate) {
    return std::get<MatmulMapping>(candidate.dispatches.front().mapping);
  }

  target::DeviceFacts device_ = large_gpu({unit_named("float16 mma"), cooperative_unit({16, 16, 16})});
  schedule::PerformanceModel model_ = schedule::family_model("nvidia");
  ir::Graph graph_;
  schedule::ScheduledGraph scheduled_;
  std::map<std::string, std::string> dumps_;
};

TEST_F(Scheduler, TheLastCandidateIsASmallShaderWithoutOptionalFeatures) {
  const Candidates& candidates = kernels_for({matmul(input({512, 512}), weight({512, 512}))}).at(0);
  EXPECT_EQ(matmul_of(candidates[0]).unit.name, "float16 mma");
  EXPECT_TRUE(matmul_of(candidates.back()).unit.is_universal());
  EXPECT_FALSE(candidates.back().dispatches.at(0).features.subgroup_shuffle);
  EXPECT_TRUE(contains(dumps_["schedule"], "if the driver fails"));
}

class SplitWeights : public Scheduler {
 protected:
  SplitWeights() {
    device_ = large_gpu({unit_named("split float32 mma")});
    model_ = schedule::family_model("nvidia-datacenter");
  }

  schedule::MatmulOperand packed_for(int64_t rows, const Tensor& weights) {
    ir::Graph graph;
    graph.outputs = {matmul(add_input(graph, {rows, weights.shape()[0]}), weights)};
    const auto scheduled =
        schedule::schedule(passes::optimise(graph, fusion_limits(device_, model_), {}), device_, model_, {});
    return matmul_of(scheduled.kernels.at(0).at(0)).b;
  }
};

TEST_F(SplitWeights, KeepTheirScalesForANewLowering) {
  const Tensor weights = weight({64, 48});
  const auto scales_for = [&](int64_t rows) {
    return packed_for(rows, weights).low.value().columns.scales.as<ir::Constant>()->value.read();
  };
  const Value first = scales_for(100);
  EXPECT_EQ(scales_for(200).bytes().data(), first.bytes().data());
}

TEST_F(SplitWeights, MakeUpForSumsThatTruncate) {
  constexpr int64_t kSide = 128;
  // The share by which the sum of the parts exceeds that of the weights, which lie between 1 and 2.
  const auto gain_with = [&](int fraction_bits) {
    std::vector<float> weights;
    for (uint32_t i = 0; i < kSide * kSide; ++i)
      weights.push_back(
          1 + std::ldexp(static_cast<float>(i * 2654435761U >> (32 - fraction_bits)), -fraction_bits));
    const schedule::MatmulOperand b = packed_for(100, ir::constant(Value({kSide, kSide}, weights)));
    const std::vector<Value> parts = eval::evaluate(std::vector{b.packed.value(), b.low.value().packed}, {});
    double sum = 0;
    for (int64_t i = 0; i < parts[0].size(); ++i)
      sum += (element_as_double(parts[0], i) + (element_as_double(parts[1], i) * 0x1p-11)) * 0x1p-14;
    return (sum / std::accumulate(weights.begin(), weights.end(), 0.0)) - 1;
  };
  EXPECT_NEAR(gain_with(23), 4e-8, 5e-9);
  EXPECT_EQ(gain_with(22), 0) << "the parts hold these exactly";
  model_.truncates_sums = 0;
  EXPECT_NEAR(gain_with(23), 0, 5e-9);
}

TEST_F(Scheduler, ASmallResultWithALongKGetsSplitK) {
  const Tensor result = relu(matmul(input({196, 13824}), weight({13824, 512})));
  const Candidate& best = chosen(kernels_for({result}).at(0));
  ASSERT_EQ(best.dispatches.size(), 2);
  const passes::Kernel& partial = best.dispatches[0].kernel;
  EXPECT_EQ(partial.output.shape(), (ir::Shape{196, matmul_of(best).tile.k_splits, 512}));
  EXPECT_EQ(partial.output.type(), ElementType::float32);
  EXPECT_EQ(partial.value, results_of(partial.body).at(0)) << "the epilogue belongs to the merge";
  EXPECT_EQ(passes::tensors_in(loads_of(best.dispatches[1].kernel)), std::unordered_set{partial.output});

  for (schedule::UnitModel& unit : model_.units) unit.merge.cycles = 1'000'000;
  EXPECT_EQ(chosen(kernels_for({result}).at(0)).dispatches.size(), 1) << "the performance model decides";
}

TEST_F(Scheduler, ANarrowResultGetsSplitKOnlyOnASlowMatrixUnit) {
  const Tensor result = matmul(input({784, 1152}), weight({1152, 32}));
  EXPECT_EQ(chosen(kernels_for({result}).at(0)).dispatches.size(), 1)
      << "the whole matmul takes little longer than a merge would";
  device_ = large_gpu();
  model_ = schedule::family_model("other");  // Measured tiles change with each calibration.
  EXPECT_EQ(chosen(kernels_for({result}).at(0)).dispatches.size(), 2);
}

TEST_F(Scheduler, SplitKServesOnlyTheSmallSizesOfADynamicMatmul) {
  const Candidates& candidates =
      kernels_for({matmul(input({expr::symbol(0, 100), 16384}), weight({16384, 64}))}).at(0);
  EXPECT_EQ(chosen(candidates, 100).dispatches.size(), 2);
  EXPECT_EQ(chosen(candidates, 100'000).dispatches.size(), 1);
  const Expr scratch_bytes = scheduled_.storage.bytes(chosen(candidates, 100).dispatches[0].kernel.output);
  EXPECT_LE(expr::evaluate(scratch_bytes, std::array<int64_t, 1>{100'000}), 16 << 20);
}

TEST_F(Scheduler, TheRegistersOfTheDeviceInfluenceTheTile) {
  device_ = large_gpu();
  model_ = schedule::family_model("other");
  const Tensor result = matmul(input({4096, 1024}), weight({1024, 1024}));
  const schedule::Tile usual = matmul_of(chosen(kernels_for({result}).at(0))).tile;
  device_.cores.registers = 8192;
  EXPECT_NE(matmul_of(chosen(kernels_for({result}).at(0))).tile, usual);
}

TEST_F(Scheduler, AwkwardRowCountsGetTilesThatLoadTheCoresEvenly) {
  for (const auto& [m, n, k] : {std::array{1500, 3072, 768}, std::array{1370, 1152, 384}}) {
    const MatmulMapping mapping = matmul_of(kernels_for({matmul(input({m, k}), weight({k, n}))}).at(0).at(0));
    const target::Mnk tile = mapping.tile.size(mapping.unit);
    const int cores = device_.cores.count;
    const int64_t per_core = units_for(units_for(m, tile.m) * units_for(n, tile.n), cores);
    EXPECT_GT(1.0 * m * n / static_cast<double>(per_core * cores * tile.m * tile.n), 0.9) << m << "x" << n;
  }
}

TEST_F(Scheduler, AttentionOverFewHeadsGetsAWorkgroupOfManyWorkersForEachCore) {
  for (const auto& [heads, length] : {std::pair(6, 1370), std::pair(12, 1500)}) {
    const Tensor x = input({heads, length, 64});
    const Candidate& best = kernels_for({mixed(softmax(scores_of(x, x), 2), x)}).at(0).at(0);
    const auto& mapping = std::get<schedule::AttentionMapping>(best.dispatches.at(0).mapping);
    EXPECT_EQ(heads * units_for(length, mapping.tile.size(mapping.unit).m), device_.cores.count);
    EXPECT_GE(mapping.tile.workers.volume(), 8);
  }
}

TEST_F(Scheduler, AnEpilogueMayLoadEarlyOnlyIntoRegistersThatTheTileLeaves) {
  const Tensor product = matmul(input({4096, 512}), weight({512, 4096}));
  const MatmulMapping mapping = matmul_of(kernels_for({product}).at(0).at(0));
  EXPECT_EQ(mapping.spare_registers.throughout, 255 - matmul_registers(mapping.unit, mapping.tile));
  EXPECT_GT(mapping.spare_registers.in_last_step, mapping.spare_registers.throughout);
  EXPECT_LT(matmul_of(kernels_for({product}).at(0).back()).spare_registers.in_last_step, 0);
}

TEST_F(Scheduler, ALongReductionIsSplitOnlyIfItWouldLeaveCoresIdle) {
  const Tensor sums = reduce_along(ir::Reducer::sum, input({100, 100'000}), 1);
  ASSERT_EQ(kernels_for({sums}).size(), 2);
  EXPECT_TRUE(last_kernel_of(scheduled_.kernels[0]).split);
  EXPECT_NE(dumps_["split"], dumps_["inline-operands"]);
  device_.cores.count = 8;
  EXPECT_EQ(kernels_for({sums}).size(), 1);
}

TEST_F(Scheduler, AReductionWithVectorsAcrossItsResultsIsSplitSooner) {
  const Tensor by_columns = reduce_along(ir::Reducer::sum, input({8192, 128}), 0);
  EXPECT_EQ(kernels_for({by_columns}).size(), 2);
  EXPECT_EQ(kernels_for({reduce_along(ir::Reducer::sum, input({128, 8192}), 1)}).size(), 1);
}

TEST_F(Scheduler, AMatmulHasATileEvenIfNoneOfItsFamilysFits) {
  device_ = {};
  for (const char* family : {"gcn", "rdna2", "rdna4", "intel-xe2", "apple", "mali"}) {
    model_ = schedule::family_model(family);
    const Candidate& best = chosen(kernels_for({matmul(input({512, 512}), weight({512, 512}))}).at(0));
    EXPECT_LE(matmul_of(best).tile.workgroup_size(matmul_of(best).unit), device_.limits.workgroup_size)
        << family;
  }
}

TEST_F(Scheduler, TheRegisterBudgetRemovesLargeTiles) {
  device_ = large_gpu();
  model_ = schedule::family_model("other");
  const Tensor result = matmul(input({4096, 1024}), weight({1024, 1024}));
  EXPECT_FALSE(matmul_of(chosen(kernels_for({result}).at(0))).tile.is_lean);
  device_.cores.registers_per_invocation = 48;
  EXPECT_TRUE(matmul_of(chosen(kernels_for({result}).at(0))).tile.is_lean);
}

TEST_F(Scheduler, AFamilyMayLimitTheUnrollingOfWindows) {
  const Tensor result = conv(input({1, 64, 256, 256}), weight({64, 1, 5, 5}));
  const auto mapping_on = [&](const char* family) {
    model_ = schedule::family_model(family);
    return std::get<schedule::LoopMapping>(chosen(kernels_for({result}).back()).dispatches.at(0).mapping);
  };
  EXPECT_GE(mapping_on("nvidia").most_unrolled_iterations, 25);
  EXPECT_TRUE(mapping_on("nvidia").driver_may_unroll);
  EXPECT_LT(mapping_on("intel-xe").most_unrolled_iterations, 25);
  EXPECT_FALSE(mapping_on("intel-xe").driver_may_unroll || mapping_on("intel-xe").coarsened_axis);
}

TEST_F(Scheduler, TheFirstConvolutionGetsNoPartialSums) {
  device_ = large_gpu({unit_named("float16 packed multiply-adds")});
  const Tensor first = conv(input({1, 3, 32, 32}), weight({16, 3, 3, 3}));
  const auto& kernels = kernels_for({conv(relu(first), weight({16, 16, 3, 3}))});
  EXPECT_FALSE(matmul_of(chosen(kernels.at(kernels.size() - 2))).unit.has_partial_sums);
  EXPECT_TRUE(matmul_of(chosen(kernels.back())).unit.has_partial_sums);
}

TEST_F(Scheduler, HeadsOf128AreFusedWithLittleSharedMemory) {
  device_.limits.shared_bytes = 16384;
  const auto kernels_with_heads_of = [&](int64_t size) {
    const Tensor x = input({2, 256, size});
    return kernels_for({mixed(softmax(scores_of(x, x), 2), x)}).size();
  };
  EXPECT_EQ(kernels_with_heads_of(128), 1);
  EXPECT_GT(kernels_with_heads_of(512), 1) << "so wide a head is faster as plain matmuls";
}

TEST_F(Scheduler, OnlyAReductionOverChannelsAndTheirPixelsIsSplitByChannel) {
  const Tensor channels_last = input({2, 64, 64, 12});
  const Tensor image = ir::map(
      {2, 12, 64, 64}, [&](const ir::Indices& at) { return channels_last({at[0], at[2], at[3], at[1]}); });
  EXPECT_EQ(kernels_for({reduce_along(ir::Reducer::sum, ir::reshape(image, {2, 4, 3 * 64 * 64}), 2)}).size(),
            2);
  EXPECT_EQ(kernels_for({softmax(input({8, 4096, 64}), 1)}).size(), 1);

  const Tensor points = input({1, 3000, 2});
  const Tensor queries = input({500});
  const auto nearest = [&](int64_t count, const std::function<Indices(const Expr&)>& index) {
    return ir::reduce(ir::Reducer::min, {500}, {count},
                      [&](const Indices& at, const Indices& k) { return queries(at) * points(index(k[0])); });
  };
  EXPECT_EQ(kernels_for({nearest(3000, [](const Expr& k) { return Indices{0, k, 0}; })}).size(), 1);
  EXPECT_EQ(kernels_for({nearest(6000, [](const Expr& k) { return Indices{0, k / 2, k % 2}; })}).size(), 1);
}

TEST_F(Scheduler, NoSplitNeedsMoreBindingsThanTheDeviceHas) {
  device_.limits.storage_buffers = 8;
  const Tensor x = input({4, 65536});
  const Tensor corner = ir::map({4, 4}, x);
  const Tensor first_column = ir::map({4, 1}, x);
  for (Tensor result : {softmax(x, 1), add(matmul(x, transposed(x)), corner),
                        add(reduce_along(ir::Reducer::sum, x, 1), first_column)}) {
    for (int addends = 1; addends <= 7; ++addends) {
      result = add(result, input(result.shape()));
      for (const Candidates& candidates : kernels_for({result})) {
        for (const schedule::Dispatch& dispatch : chosen(candidates).dispatches)
          EXPECT_LT(passes::tensors_in(loads_of(dispatch.kernel)).size(), 8) << addends;
      }
    }
  }
}

TEST_F(Scheduler, DecodeAttentionSplitsItsKeysAndComputesItsOwnQuery) {
  const Tensor x = input({1, 64});
  const Tensor query =
      ir::map(x.shape(), [&](const Indices& at) { return expr::apply(expr::Op::sin, {x(at)}); });
  const Tensor attended = matmul(softmax(matmul(query, transposed(input({500, 64}))), 1), input({500, 64}));
  const auto splits_on = [&](int cores) {
    device_.cores.count = cores;
    EXPECT_EQ(kernels_for({attended}).size(), 2);
    EXPECT_TRUE(std::holds_alternative<schedule::DecodeAttentionMapping>(
        chosen(scheduled_.kernels.at(0)).dispatches.at(0).mapping));
    return last_kernel_of(scheduled_.kernels[0]).split.value().axis[0].as_int();
  };
  device_.cores.registers_per_invocation = 64;
  EXPECT_EQ(kernels_for({attended}).size(), 3) << "with few registers the query has a kernel of its own";
  device_.cores.registers_per_invocation = 255;
  EXPECT_EQ(splits_on(128), 8);
  EXPECT_EQ(splits_on(2), 4);
  EXPECT_NE(dumps_["inline-operands"], dumps_["layout"]);
}

TEST_F(Scheduler, ALongPrologueIsRepeatedForFewerColumns) {
  model_.most_columns_with_prologue = 64;
  const Tensor row = softmax(input({1, 4096}), 1);
  EXPECT_EQ(kernels_for({matmul(row, weight({4096, 32}))}).size(), 1);
  EXPECT_EQ(kernels_for({matmul(row, weight({4096, 64}))}).size(), 2);
}

TEST_F(Scheduler, TheRegisterBudgetLimitsTheQueriesAndKeysOfDecodeAttention) {
  const Tensor keys = input({8, 1024, 64});
  const Tensor result = mixed(softmax(scores_of(input({8, 4, 64}), keys), 2), input(keys.shape()));
  for (const auto& [family, queries, keys_in_flight] :
       {std::tuple("nvidia", 2, 4), {"rdna2", 2, 4}, {"apple", 2, 2}, {"intel-xe", 1, 2}, {"gcn", 1, 1}}) {
    device_.cores = schedule::family_model(family).cores;
    const auto mapping = std::get<schedule::DecodeAttentionMapping>(
        chosen(kernels_for({result}).at(0)).dispatches.at(0).mapping);
    EXPECT_EQ(mapping.queries, queries) << family;
    EXPECT_EQ(mapping.keys_per_iteration, keys_in_flight) << family;
  }
}

TEST_F(Scheduler, AttentionWithoutSharedMemorySpreadsWideHeadsOverMoreInvocations) {
  for (const auto& [family, name] : {std::pair("mali", "float16 packed multiply-adds"),
                                     {"mali", "float32 multiply-adds"},
                                     {"v3d", "float32 multiply-adds"}}) {
    const schedule::PerformanceModel& model = schedule::family_model(family);
    device_.cores = model.cores;
    for (const int64_t head : {64, 80, 128, 192}) {
      SCOPED_TRACE(text("{}, {}, heads of {}", family, name, head));
      const auto tiles =
          schedule::fitting_attention_tiles({512, head, head}, unit_named(name), device_, model);
      EXPECT_EQ(tiles.empty(), head > 128 && unit_named(name).has_partial_sums);
      for (const schedule::Tile& tile : tiles) EXPECT_LE(head, 4 * tile.workers.n);
    }
  }
}

TEST_F(Scheduler, QuantisedWeightsTakeRegistersFromTheTile) {
  const auto most_accumulators = [&](const char* family, const target::MatrixUnit& unit, bool dequantises) {
    const schedule::PerformanceModel& model = schedule::family_model(family);
    device_.cores = model.cores;
    const passes::StorageMap storage;
    int most = 0;
    for (const schedule::Tile& tile : schedule::fitting_matmul_tiles(unit, {device_, model, storage, 1, 16},
                                                                     {.dequantises_b = dequantises}))
      most = std::max(most, tile.fragments.m * tile.fragments.n);
    return most;
  };
  const target::MatrixUnit widening = unit_named("float16 widening multiply-adds");
  EXPECT_EQ(most_accumulators("gcn", widening, false), 32);
  EXPECT_EQ(most_accumulators("gcn", widening, true), 16);
  const target::MatrixUnit dots = unit_named("int8 dot products");
  EXPECT_EQ(most_accumulators("mali", dots, false), 16);
  EXPECT_EQ(most_accumulators("mali", with_block_scales(dots), true), 8);
}

TEST_F(Scheduler, OneRowOfQuantisedWeightsSpreadsKOverTheMostWorkers) {
  const Tensor codes = ir::constant(Value({2048, 2048}, std::vector<int8_t>(size_t{2048} * 2048, 3)));
  const Tensor result = matmul(input({1, 2048}), transposed(ir::converted(codes, ElementType::float32)));
  const MatmulMapping mapping = matmul_of(chosen(kernels_for({result}).at(0)));
  EXPECT_TRUE(mapping.b.is_dequantised);
  EXPECT_EQ(mapping.tile.workers.k, 16);
}

TEST_F(Scheduler, TheRegisterBudgetLimitsTheVectorsOfAGemvWithRows) {
  const Tensor codes = ir::constant(Value({64, 1024}, std::vector<int8_t>(size_t{64} * 1024, 3)));
  const Tensor result = matmul(input({2, 1024}), transposed(ir::converted(codes, ElementType::float32)));
  device_ = large_gpu();
  for (const auto& [family, width] : {std::pair("nvidia", 16), {"intel-xe", 8}}) {
    device_.cores = schedule::family_model(family).cores;
    const auto mapping =
        std::get<schedule::LoopMapping>(chosen(kernels_for({result}).at(0)).dispatches.at(0).mapping);
    EXPECT_EQ(mapping.rows, 2) << family;
    EXPECT_EQ(mapping.vector_width, width) << family;
  }
}

TEST_F(Scheduler, ASmallKernelBeforeAGemvBecomesItsPrologue) {
  const Tensor x = input({1, 256});
  const Tensor result = matmul(softmax(x, 1), weight({256, 512}));
  ASSERT_EQ(kernels_for({result}).size(), 1);
  EXPECT_TRUE(passes::tensors_in(loads_of(last_kernel_of(scheduled_.kernels[0]))).contains(x))
      << "the traversal reaches the prologue";
  EXPECT_NE(dumps_["prologues"], dumps_["gates"]);
  model_.most_columns_with_prologue = 256;
  EXPECT_EQ(kernels_for({result}).size(), 2);
}

TEST_F(Scheduler, TheGemvsOfAGatedMlpDoNotWaitForEachOther) {
  const Tensor x = input({1, 64});
  const Tensor gate = relu(matmul(x, weight({64, 100})));
  const Tensor up = matmul(x, weight({64, 100}, 2));
  const Tensor gated = ir::map(up.shape(), [&](const Indices& at) { return gate(at) * up(at); });
  const auto& kernels = kernels_for({matmul(gated, weight({100, 64}, 3))});
  ASSERT_EQ(kernels.size(), 3);
  EXPECT_FALSE(
      passes::tensors_in(loads_of(last_kernel_of(kernels[1]))).contains(last_kernel_of(kernels[0]).output));
  EXPECT_NE(dumps_["gates"], dumps_["split"]);
}

TEST_F(Scheduler, AnOperandThatManyRowsShareIsPackedByAKernelOfItsOwn) {
  const Tensor b = input({1024, 1024});
  const auto& kernels = kernels_for({matmul(input({4096, 1024}), b)});
  ASSERT_EQ(kernels.size(), 2);
  EXPECT_EQ(matmul_of(chosen(kernels[1])).b.packed, last_kernel_of(kernels[0]).output);
  EXPECT_EQ(kernels_for({matmul(input({64, 1024}), b)}).size(), 1);
}

}  // namespace
}  // namespace pumice::testing
