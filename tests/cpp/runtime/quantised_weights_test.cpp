// Matmuls with weights that stay quantised in device memory, and matmuls of a few rows.
#include "plan/print.hpp"
#include "runtime/blocked_weights.hpp"
#include "runtime/kernels.hpp"

namespace pumice::testing {
namespace {

TEST_P(Kernels, WeightsOfEveryWidthAreUnpackedExactly) {
  using enum ElementType;
  constexpr int64_t kDepth = 96;
  const Tensor x = input({kDepth, kDepth});
  std::vector<float> identity(kDepth * kDepth);
  for (int64_t i = 0; i < kDepth; ++i) identity[i * (kDepth + 1)] = 1;
  const std::vector<Value> inputs{Value({kDepth, kDepth}, identity)};
  for (const WeightForm& form :
       {WeightForm{}, WeightForm{int4, float16, true}, WeightForm{uint2, float16, true},
        WeightForm{uint8, float16, true}, WeightForm{int4, float32}}) {
    SCOPED_TRACE(to_string(form.type));
    const Tensor weights = blocked_weight(kDepth, 50, form);
    const auto loaded = load({matmul(x, weights)});
    EXPECT_TRUE(has_shader_with(*loaded, "= exact_half_differences(") ||
                has_shader_with(*loaded, "= exact_difference("));
    const Value found = runner_->start({.loaded = loaded}, pointers_to(inputs)).finish().result(0);
    const std::vector<Value> exact =
        eval::evaluate(std::vector{weights, ir::converted(weights, float16)}, {}, {});
    for (int64_t i = 0; i < found.size(); ++i) {
      const double element = element_as_double(found, i);
      ASSERT_TRUE(element == element_as_double(exact[0], i) ||
                  (GetParam().narrows && element == element_as_double(exact[1], i)))
          << "element " << i;
    }
  }
}

TEST_P(Kernels, QuantisedWeightsArePrefetchedAsTheyAreStored) {
  const Tensor product = matmul(input({m_, 300}), blocked_weight(300, 70, {.has_zero_points = true}));
  for (const schedule::Tile& tile : {schedule::Tile{{1, 2, 2}, {1, 1, 2}, 2}, {{1, 1, 2}, {1, 1, 4}, 0}}) {
    if (tile.stages == 0 && !GetParam().has_layout) continue;
    use_only_matmul_tile(tile);
    expect_agreement({product}, {{1}, {37}});
    EXPECT_TRUE(has_shader_with(*load({product}), "#define UNPACKS_B"));
  }
}

TEST_P(Kernels, SlowlyQuantisedWeightsWithEveryTileOfGpus) {
  use_the_tiles_of_gpus();
  expect_agreement_with_every_tile(matmul(input({70, 600}), blocked_weight(600, 72)));
}

TEST_P(Kernels, AFewRowsShareTheLoadsOfTheirWeights) {
  const Tensor x = input({expr::symbol(0, 3), 1024});
  for (const Tensor& weights : {blocked_weight(1024, 42), weight({1024, 42})}) {
    const Tensor product = relu(matmul(x, weights));
    expect_agreement({product}, {{1}, {3}, {4}, {7}, {20}});
    EXPECT_EQ(contains(plan::describe_shaders(load({product})->program), "points each"),
              !GetParam().has_layout);
  }
}

}  // namespace
}  // namespace pumice::testing
