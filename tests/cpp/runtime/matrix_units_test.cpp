// Runs every matrix unit, in every shape and subgroup size of a real GPU, through every form of its
// templates. What the device lacks is emulated.
#include "runtime/counting_model.hpp"
#include "runtime/kernels.hpp"

namespace pumice::testing {
namespace {

using enum ElementType;
using enum target::UnitKind;

class MatrixUnits : public Kernels {
 protected:
  MatrixUnits() { facts_.cores.registers_per_invocation = 1024; }

  void SetUp() override {
    Kernels::SetUp();
    if (unit_.has_partial_sums && !facts_.features.exact_float16_conversion)
      GTEST_SKIP() << "the device has no float16 arithmetic";
  }

  /// Between them they have every flag, every number of stages, and workers along every axis.
  [[nodiscard]] std::vector<std::string> matmul_tiles() const {
    if (unit_.kind == cooperative)
      return {"2x1x1 1x2x2 2 streams-b", "1x1x2 2x1x1 1 lean streams-b", "1x2x1 1x1x1 1"};
    return {"3x2x1 4x8x4 2", "2x4x2 4x4x2 1 lean", "4x2x1 4x4x1 0 lean"};
  }

  [[nodiscard]] std::vector<std::string> attention_tiles() const {
    if (unit_.kind == per_invocation) return {"4x4x1 3x8x2 1", "2x4x1 2x8x1 1 lean", "4x2x1 2x8x2 0 lean"};
    // The lanes that share a query each take whole vectors of its keys.
    const int keys = std::max(8 * unit_.worker_size / unit_.shape.m, 16) / unit_.shape.n;
    return {text("2x1x1 2x{}x1 2", keys), text("1x2x1 1x{}x1 1 lean", keys)};
  }

  void use_tiles(const std::string& matmul, const std::string& attention = "") {
    graph_.inputs.clear();
    prefer(unit_.name, text("matmul {}\n{}{}", matmul, attention.empty() ? "" : "attention ", attention));
  }

  /// Floats stay as they are. For an int8 unit they are quantised, with the full range of int8.
  [[nodiscard]] Tensor operand(const Tensor& x) const {
    if (unit_.format.operand != int8) return x;
    const Tensor bytes = ir::map(x.shape(), [&](const Indices& at) { return cast(int8, x(at) * 127.9); });
    const bool is_constant = x.as<ir::Constant>() != nullptr;
    return ir::converted(is_constant ? ir::constant(eval::evaluate(std::vector{bytes}, {}, {}).at(0)) : bytes,
                         float32);
  }

  void expect_agreement_on_the_unit(const Tensor& output, const std::vector<Symbols>& sizes) {
    expect_agreement({output}, sizes);
    EXPECT_TRUE(has_shader_with(*load({output}), facts_.matrix_units.front().helpers));
  }

  /// Returns whether the run reported an overflow. If not, its result must be right.
  bool overflows_on(const std::shared_ptr<const runtime::LoadedProgram>& loaded,
                    const std::vector<Value>& inputs) {
    if (!runner_->start({.loaded = loaded}, pointers_to(inputs)).finish().overflows().empty()) return true;
    expect_agreement_on(loaded, inputs);
    return false;
  }

  /// Random values between `offset - scale` and `offset + scale`.
  static Value values(std::vector<int64_t> shape, unsigned seed, float scale, float offset = 0) {
    std::vector<float> floats = floats_of(random_value(shape, seed));
    for (float& each : floats) each = (each * scale) + offset;
    return {std::move(shape), floats};
  }

  target::MatrixUnit unit_ = GetParam().unit.value();
};

TEST_P(MatrixUnits, MultiplyByWeightsWithEveryFormOfTile) {
  for (const std::string& tile : matmul_tiles()) {
    SCOPED_TRACE(tile);
    use_tiles(tile);
    const Tensor product = matmul(operand(input({m_, 150})), operand(weight({150, 41})));
    expect_agreement_on_the_unit(relu(add(product, weight({41}))), {{2}, {37}});
  }
}

TEST_P(MatrixUnits, MultiplyOperandsThatAreNotKMajor) {
  if (unit_.format.operand == int8) GTEST_SKIP() << "int8 operands are always read along K";
  for (const std::string& tile : matmul_tiles()) {
    if (contains(tile, "streams-b")) continue;
    SCOPED_TRACE(tile);
    use_tiles(tile);
    const Tensor a = transposed(operand(input({k_, m_})));
    expect_agreement_on_the_unit(matmul(a, operand(input({k_, n_}))), {{33, 31, 129}, {2, 3, 1}, {5, 6, 0}});
  }
}

TEST_P(MatrixUnits, StageWeightsThatLieInBlocks) {
  if (unit_.kind != cooperative) GTEST_SKIP() << "only cooperative matrices stream their weights";
  use_tiles("1x2x1 2x1x2 2\nmatmul 1x1x1 1x1x1 1 streams-b");
  use_trial(0);
  const Tensor product = matmul(operand(input({m_, 150})), operand(weight({150, 41})));
  expect_agreement({product}, {{37}});
  EXPECT_TRUE(has_shader_with(*load({product}), "B_IS_IN_BLOCKS true\n#define STREAMS_B 0"));
}

TEST_P(MatrixUnits, ConvolveAndStoreNarrowResults) {
  use_tiles(matmul_tiles().front());
  const Tensor first = conv(operand(input({2, 5, 7, 6})), operand(weight({20, 5, 3, 3})));
  expect_agreement_on_the_unit(
      conv(relu(scaled(first, unit_.format.operand == int8 ? 1e-4 : 1)), weight({9, 20, 1, 1})), {{}});
}

TEST_P(MatrixUnits, AttendWithEveryFormOfTile) {
  if (unit_.format.operand == int8) GTEST_SKIP() << "attention multiplies floats";
  for (const std::string& tile : attention_tiles()) {
    SCOPED_TRACE(tile);
    use_tiles(matmul_tiles().front(), tile);
    m_ = expr::symbol(0, 70);
    const Tensor scores = add(scores_of(input({2, m_, 20}), input({2, n_, 20})), input({m_, n_}));
    expect_agreement_on_the_unit(mixed(softmax(scores, 2), input({2, n_, 42})),
                                 {{70, 131}, {17, 1}, {30, 0}});
  }
}

TEST_P(MatrixUnits, TakeLargeTinyAndOneSignedOperands) {
  use_tiles(matmul_tiles().back());
  const Tensor a = operand(input({9, 2048}));
  const auto loaded = load({matmul(a, operand(input({2048, 12})))});
  const auto overflows = [&](float scale, float offset) {
    return overflows_on(loaded, {values({9, 2048}, 1, scale, offset), values({2048, 12}, 2, scale, offset)});
  };
  EXPECT_FALSE(overflows(0.1F, 0.9F)) << "rounding errors that all have one sign must not add up";
  EXPECT_FALSE(overflows(0.001F, -0.999F));
  EXPECT_FALSE(overflows(0, 0));
  if (unit_.format.operand == int8) return;
  EXPECT_EQ(overflows(60000, 0), unit_.has_partial_sums);
  EXPECT_EQ(overflows(10, 100), unit_.has_partial_sums) << "each product fits float16, but not their sum";
  EXPECT_EQ(overflows(1e-3F, 0), unit_.has_partial_sums) << "the products are subnormal in float16";
  EXPECT_FALSE(overflows_on(loaded, {values({9, 2048}, 1, 5e-5F), values({2048, 12}, 2, 1000)}))
      << "subnormal operands are not flushed";
}

TEST_P(MatrixUnits, AttendToLargeAndTinyOperands) {
  if (unit_.format.operand == int8) GTEST_SKIP() << "attention multiplies floats";
  use_tiles(matmul_tiles().front(), attention_tiles().back());
  const Tensor factor = input({1});
  const Tensor queries = input({1, 40, 32});
  const Tensor dots = scores_of(queries, input({1, 90, 32}));
  const Tensor scores = ir::map(dots.shape(), [&](const Indices& at) { return dots(at) * factor({0}); });
  const auto loaded = load({mixed(softmax(scores, 2), input({1, 90, 16}))});
  const auto overflows = [&](float keys, float mean_value) {
    return overflows_on(loaded, {Value({1}, std::vector{0.1F / keys / keys}), values({1, 40, 32}, 1, keys),
                                 values({1, 90, 32}, 2, keys), values({1, 90, 16}, 3, 1, mean_value)});
  };
  EXPECT_FALSE(overflows(1, 1));
  EXPECT_EQ(overflows(1000, 0), unit_.has_partial_sums);
  EXPECT_EQ(overflows(1e-3F, 0), unit_.has_partial_sums);
  EXPECT_EQ(overflows(1, 60000), unit_.has_partial_sums);
}

TEST_P(MatrixUnits, AttendToScaledDotProductsOfAnySize) {
  if (unit_.format.operand == int8 || unit_.kind == per_invocation) GTEST_SKIP() << "it takes no dot scale";
  use_tiles(matmul_tiles().front(), attention_tiles().front());
  const Tensor queries = input({1, 20, 16});
  const Tensor dots = scores_of(queries, input({1, 45, 16}));
  const auto loaded = load({mixed(softmax(scaled(dots, 0.3), 2), input({1, 45, 16}))});
  EXPECT_TRUE(has_shader_with(*loaded, "#define DOT_SCALE "));
  EXPECT_FALSE(overflows_on(
      loaded, {values({1, 20, 16}, 1, 2), values({1, 45, 16}, 2, 2), values({1, 45, 16}, 3, 1)}));
  // All keys are equal here, and so are their weights, however the largest score is rounded.
  for (const float key : {60.0F, 60000.0F, -60000.0F})
    EXPECT_FALSE(overflows_on(loaded, {values({1, 20, 16}, 1, 20000, 30000), values({1, 45, 16}, 2, 0, key),
                                       values({1, 45, 16}, 3, 1)}));
}

Mode mode(const char* name, const target::MatrixUnit& unit) {
  return {name, false, unit.format.operand != float32, false, unit};
}

INSTANTIATE_TEST_SUITE_P(
    , MatrixUnits,
    ::testing::Values(mode("float32", unit_named("float32 multiply-adds")),
                      mode("float16_widening", unit_named("float16 widening multiply-adds")),
                      mode("float16_packed", unit_named("float16 packed multiply-adds")),
                      mode("float16_dot", unit_named("float16 dot products")),
                      mode("int8_dot", unit_named("int8 dot products")),
                      mode("float16_16x16x16_by_32", cooperative_unit({16, 16, 16})),
                      mode("float16_16x16x16_by_64", cooperative_unit({16, 16, 16}, 64)),
                      mode("float16_8x16x16_by_16", cooperative_unit({8, 16, 16}, 16)),
                      mode("float16_8x8x16_by_16", cooperative_unit({8, 8, 16}, 16)),
                      mode("float16_8x8x8_by_32", cooperative_unit({8, 8, 8})),
                      mode("int8_16x16x16_by_32", cooperative_unit({16, 16, 16}, 32, int8)),
                      mode("int8_8x16x32_by_16", cooperative_unit({8, 16, 32}, 16, int8))),
    ::testing::PrintToStringParamName());

}  // namespace
}  // namespace pumice::testing
