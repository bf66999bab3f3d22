// Products of block-quantised weights whose activations are quantised to int8, on the device.
#include "passes/int8_activations.hpp"

#include "runtime/blocked_weights.hpp"
#include "runtime/kernels.hpp"

namespace pumice::testing {
namespace {

using enum ElementType;

/// Each block has a magnitude of its own, and some are zero. No element is near a tie between two codes,
/// which the device and the evaluator might round differently.
Value activations_without_ties(int64_t rows, int64_t depth) {
  std::mt19937 random(rows);
  const auto uniform = [&](float low, float high) {
    return std::uniform_real_distribution(low, high)(random);
  };
  std::vector<float> elements(rows * depth);
  float scale = 0;
  for (int64_t i = 0; i < rows * depth; ++i) {
    const bool starts_block = i % depth % 32 == 0;
    if (starts_block) scale = random() % 8 == 0 ? 0 : uniform(-0.01F, 0.01F);
    elements[i] = scale * (starts_block ? 127 : std::round(uniform(-126, 126)) + uniform(-0.4F, 0.4F));
  }
  return {{rows, depth}, elements};
}

class Int8Activations : public Kernels {
 protected:
  Int8Activations() {
    performance_.int8_activation_rows = 5;
    prefer("int8 dot products", "matmul 4x4x1 4x4x4 1 lean");
  }

  Tensor product_with(const Tensor& weights) {
    graph_ = {.weights_for_int8 = {weights}};
    return matmul(input({m_, weights.shape()[0]}), weights);
  }

  /// The tolerance is that of float32, which a product of the unquantised activations would miss.
  void expect_result_of_rewritten_graph(const Tensor& output, bool uses_int8 = true) {
    const auto loaded = load({output});
    EXPECT_EQ(has_shader_with(*loaded, "#define SCALED_BLOCK"), uses_int8);
    const ir::Graph rewritten = passes::with_int8_activations(graph_, 5, Precision::fp16);
    for (const int64_t rows : {1, 37}) {
      const std::vector inputs{activations_without_ties(rows, graph_.inputs[0].shape()[1].as_int().value())};
      const Symbols symbols{rows};
      const runtime::GpuRun run =
          runner_->start({.loaded = loaded, .symbol_values = symbols}, pointers_to(inputs));
      dispatches_ = run.dispatches();
      const Value found = run.finish().result(0);
      const Value expected = eval::evaluate(rewritten.outputs, inputs, symbols).front();
      double largest = 0;
      for (int64_t i = 0; i < expected.size(); ++i)
        largest = std::max(largest, std::abs(element_as_double(expected, i)));
      for (int64_t i = 0; i < expected.size(); ++i)
        ASSERT_NEAR(element_as_double(found, i), element_as_double(expected, i), largest * 1e-5)
            << "element " << i;
    }
  }
};

TEST_P(Int8Activations, ServeEveryFormOfWeightsThatFitsInt8) {
  for (const WeightForm& form :
       {WeightForm{.zero = 8}, WeightForm{uint4, float32, true, 64}, WeightForm{int4, float16, true, 256},
        WeightForm{uint2, float16, true}, WeightForm{.type = uint8, .block = 128, .zero = 128}}) {
    SCOPED_TRACE(text("{} in blocks of {}", to_string(form.type), form.block));
    expect_result_of_rewritten_graph(product_with(blocked_weight(160, 50, form)));
  }
}

TEST_P(Int8Activations, ServeAKThatEndsWithinABlock) {
  for (const int64_t depth : {112, 101})
    expect_result_of_rewritten_graph(relu(product_with(blocked_weight(depth, 50))));
}

TEST_P(Int8Activations, ServeEachWayOfStaging) {
  for (const char* tile : {"4x2x1 2x8x4 2", "2x4x2 4x4x2 1", "4x4x1 2x4x4 0 lean"}) {
    SCOPED_TRACE(tile);
    prefer("int8 dot products", text("matmul {}", tile));
    expect_result_of_rewritten_graph(product_with(blocked_weight(160, 50, {.has_zero_points = true})));
  }
}

TEST_P(Int8Activations, ServeSplitK) {
  prefer("int8 dot products", "matmul 4x4x1 4x4x4 1 lean split");
  facts_.cores.count = 8;
  use_trial(1);
  expect_result_of_rewritten_graph(relu(product_with(blocked_weight(416, 16))));
  EXPECT_EQ(dispatches_, 4) << "the scales, the codes, the partial sums and their merge";
}

TEST_P(Int8Activations, AreDequantisedIfNoTileHoldsWholeBlocks) {
  prefer("int8 dot products", "matmul 4x4x1 4x4x1 1 lean");
  expect_result_of_rewritten_graph(product_with(blocked_weight(160, 50)), false);
}

TEST_P(Int8Activations, AreNotMadeForWeightsThatDotProductsCannotTake) {
  for (const WeightForm& form :
       {WeightForm{.block = 16}, WeightForm{uint8, float16, true}, WeightForm{uint8}}) {
    expect_agreement({product_with(blocked_weight(160, 50, form))}, {{9}});
    EXPECT_EQ(dispatches_, 1);
  }
}

TEST_P(Int8Activations, ThePermissionIsPartOfTheDigestOfTheGraph) {
  const Tensor product = product_with(blocked_weight(160, 50));
  graph_.outputs = {product};
  const Digest permitted = digest_of_graph(graph_);
  graph_.weights_for_int8.clear();
  EXPECT_NE(digest_of_graph(graph_), permitted);
}

TEST_P(Int8Activations, SlowlyServeEveryTileOfGpus) {
  use_the_tiles_of_gpus();
  const Tensor product = product_with(blocked_weight(608, 72));
  const size_t trials = count_trials({product});
  for (size_t trial = 0; trial < trials; ++trial) {
    SCOPED_TRACE(trial);
    use_trial(trial);
    expect_result_of_rewritten_graph(product);
  }
}

INSTANTIATE_TEST_SUITE_P(, Int8Activations,
                         ::testing::Values(Mode{"dots", false, true, false, unit_named("int8 dot products")}),
                         ::testing::PrintToStringParamName());

}  // namespace
}  // namespace pumice::testing
