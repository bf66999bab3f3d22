#include "runtime/split_float32.hpp"

namespace pumice::testing {
namespace {

class SplitMatmul : public SplitFloat32 {
 protected:
  /// Between them they have every number of stages, and workers along every axis.
  [[nodiscard]] std::vector<std::string> matmul_tiles() const {
    if (unit_.layout) return {"1x3x1 1x1x1 2", "2x1x2 1x1x1 0", "1x1x2 2x1x1 2"};
    return {"1x3x1 1x1x2 1", "2x1x2 1x2x1 2"};
  }

  /// Float32's error in a sum is relative to the sizes of its terms. Returns whether the matmul was split.
  bool expect_accurate_products(const Value& b, const std::vector<Element>& kinds_of_a) {
    constexpr int64_t kRows = 19;
    graph_.inputs.clear();
    const Tensor a = input({kRows, b.shape()[0]});
    const std::vector outputs{matmul(a, ir::constant(b)), matmul(absolute(a), absolute(ir::constant(b)))};
    const auto loaded = load({outputs[0]});
    for (size_t kind = 0; kind < kinds_of_a.size(); ++kind) {
      SCOPED_TRACE(kind);
      const std::vector inputs{matrix(kRows, b.shape()[0], kinds_of_a[kind])};
      const std::vector<Value> expected = eval::evaluate(outputs, inputs);
      expect_within(1e-6, result_of(loaded, inputs), expected[0], expected[1]);
    }
    return splits(*loaded);
  }

  /// Any B that is no weight is then split, unless the matmul is too narrow or shallow.
  void pack_every_b() {
    performance_.fewest_rows_to_pack = 2;
    performance_.shortest_side_to_pack = 1;
    performance_.fewest_multiplies_to_pack = 1;
  }

  /// For pairs of kinds of A and B, which are both inputs.
  void expect_accurate_products_of_inputs(int64_t depth, int64_t columns,
                                          const std::vector<std::pair<Element, Element>>& kinds) {
    constexpr int64_t kRows = 19;
    graph_.inputs.clear();
    const Tensor a = input({kRows, depth});
    const Tensor b = input({depth, columns});
    const auto exact = [](const Tensor& x) { return ir::converted(x, ElementType::float64); };
    const std::vector outputs{matmul(exact(a), exact(b)), matmul(exact(absolute(a)), exact(absolute(b)))};
    std::vector<std::vector<Value>> inputs;
    for (const auto& [of_a, of_b] : kinds)
      inputs.push_back({matrix(kRows, depth, of_a), matrix(depth, columns, of_b)});
    const auto results_if = [&](bool is_split) {
      const auto loaded = load({matmul(a, b)});
      EXPECT_EQ(splits(*loaded), is_split);
      std::vector<Value> results;
      for (const std::vector<Value>& each : inputs) results.push_back(result_of(loaded, each));
      return results;
    };
    performance_.fewest_rows_to_pack = kRows + 1;
    const std::vector<Value> plain = results_if(false);
    pack_every_b();
    const std::vector<Value> split = results_if(true);
    for (size_t kind = 0; kind < kinds.size(); ++kind) {
      SCOPED_TRACE(kind);
      const std::vector<Value> expected = eval::evaluate(outputs, inputs[kind]);
      expect_within(1e-6, split[kind], expected[0], expected[1]);
      EXPECT_LE(error_of(split[kind], expected[0], expected[1]),
                4 * error_of(plain[kind], expected[0], expected[1]));
    }
  }
};

TEST_P(SplitMatmul, MultipliesAndConvolvesWithEveryFormOfTile) {
  for (const std::string& tile : matmul_tiles()) {
    SCOPED_TRACE(tile);
    use_tile("matmul", tile);
    const Tensor product = relu(add(matmul(input({m_, 150}), weight({150, 41})), weight({41})));
    expect_agreement({product}, {{1}, {37}});
    EXPECT_TRUE(splits(*load({product})));
  }
  graph_.inputs.clear();
  const Tensor convolved = conv(input({2, 5, 7, 6}), weight({20, 5, 3, 3}));
  expect_agreement({convolved});
  EXPECT_TRUE(splits(*load({convolved})));
}

TEST_P(SplitMatmul, ServesSplitKAndASingleRow) {
  use_tile("matmul", matmul_tiles().front() + " split");
  expect_agreement({matmul(input({1, 200}), weight({200, 24}))});
  use_trial(1);
  const Value b = matrix(200, 24, normal_times(1));
  EXPECT_TRUE(expect_accurate_products(b, {normal_times(1), normal_times(1e-30F)}));
  EXPECT_EQ(load(graph_.outputs)->program.shaders.size(), 2) << "the second merges the splits";
}

TEST_P(SplitMatmul, ShrinksNoResultsOnAverage) {
  // An emulated unit rounds to nearest, whatever the device's own do.
  if (std::ranges::count(facts_.matrix_units, unit_) == 0) performance_.truncates_sums = 0;
  use_tile("matmul", matmul_tiles().front());
  const Tensor a = input({64, 64});
  const Tensor b = ir::constant(matrix(64, 96, normal_times(1)));
  const std::vector inputs{matrix(64, 64, normal_times(1))};
  const Tensor exact = matmul(ir::converted(a, ElementType::float64), ir::converted(b, ElementType::float64));
  const Value expected = eval::evaluate(std::vector{exact}, inputs).front();
  const Value actual = result_of(load({matmul(a, b)}), inputs);
  double products = 0;
  double squares = 0;
  for (int64_t i = 0; i < expected.size(); ++i) {
    products += element_as_double(actual, i) * element_as_double(expected, i);
    squares += std::pow(element_as_double(expected, i), 2);
  }
  EXPECT_NEAR(products / squares, 1, 3e-8) << "truncation alone gives 1 - 6e-8";
}

TEST_P(SplitMatmul, KeepsFloat32sAccuracyAtEveryScale) {
  use_tile("matmul", matmul_tiles().front());
  const std::vector<Element> kinds{
      normal_times(1),
      normal_times(1e-12F),
      normal_times(1e-28F),
      normal_times(1e25F),
      normal_times(0),
      [&](int64_t, int64_t) { return 1 + std::abs(normal()); },
      [&](int64_t row, int64_t) { return std::ldexp(normal(), static_cast<int>(row * 6) - 50); },
      [&](int64_t, int64_t) { return normal() * any_power(40); }};
  EXPECT_TRUE(expect_accurate_products(matrix(520, 20,
                                              [&](int64_t, int64_t column) {
                                                return std::ldexp(1 + std::abs(normal()),
                                                                  static_cast<int>(column * 2) - 20);
                                              }),
                                       kinds));
}

TEST_P(SplitMatmul, FindsTinyElementsThatWeightsPickOut) {
  for (const std::string& tile : matmul_tiles()) {
    SCOPED_TRACE(tile);
    use_tile("matmul", tile);
    const Value picks =
        matrix(70, 44, [](int64_t k, int64_t column) { return k == column && k != 5 ? 0.3F : 0; });
    EXPECT_TRUE(expect_accurate_products(
        picks, {[&](int64_t, int64_t) { return normal() * any_power(50); },
                [&](int64_t row, int64_t k) { return row == 18 && k == 43 ? 1e-13F : normal(); }}));
  }
}

// Equal elements all round the same way, so their errors grow with the depth, and not with its root.
TEST_P(SplitMatmul, RepairsLossesThatAllHaveOneSign) {
  const auto tiny = [](int64_t i) { return std::ldexp(1.2345678F + (static_cast<float>(i) / 7), -33); };
  use_tile("matmul", matmul_tiles().back());
  const Element b = [&](int64_t k, int64_t) { return k % 16 == 0 ? 0 : 1 + std::abs(normal()); };
  EXPECT_TRUE(expect_accurate_products(
      matrix(1024, 20, b), {[&](int64_t row, int64_t k) { return k % 16 == 0 ? 1 : tiny(row); }}));
  expect_accurate_products_of_inputs(
      1024, 20,
      {{[&](int64_t, int64_t k) { return k == 0 ? 0 : 1 + std::abs(normal()); },
        [&](int64_t k, int64_t column) { return k == 0 ? 1 : tiny(column); }}});
}

TEST_P(SplitMatmul, RepairsResultsThatAreStoredEightAtATime) {
  use_tile("matmul", matmul_tiles().front());
  // The huge element meets only zeros, and takes all the bits of the others in its block. Each result is a
  // small integer.
  const auto digit = [&] { return static_cast<float>(random_() % 7) - 3; };
  const Value a = matrix(5, 70, [&](int64_t, int64_t k) { return k == 3 ? 1e30F : digit(); });
  const Value b = matrix(70, 44, [&](int64_t k, int64_t) { return k == 3 ? 0 : digit(); });
  const auto loaded = load({ir::converted(matmul(input({5, 70}), ir::constant(b)), ElementType::float16)});
  EXPECT_TRUE(has_shader_with(*loaded, "STORE_VEC4S 2") && splits(*loaded));
  expect_agreement_on(loaded, {a});
}

TEST_P(SplitMatmul, PassesOnInfinitiesAndNans) {
  use_tile("matmul", matmul_tiles().back());
  const auto with = [&](float special) -> Element {
    return [=, this](int64_t row, int64_t k) { return row % 6 == 0 && k == row ? special : normal(); };
  };
  const Value b = matrix(64, 20, [&](int64_t, int64_t column) { return column == 3 ? 0 : normal() / 64; });
  EXPECT_TRUE(expect_accurate_products(b, {with(kInfinity), with(-kInfinity), with(NAN), with(3e38F)}));
}

TEST_P(SplitMatmul, LeavesWeightsThatWouldLoseBitsToPlainFloat32) {
  use_tile("matmul", matmul_tiles().front());
  for (const float odd : {1e-12F, kInfinity, NAN}) {
    const Value b =
        matrix(64, 16, [&](int64_t k, int64_t column) { return k == 9 && column == 7 ? odd : normal(); });
    EXPECT_FALSE(
        expect_accurate_products(b, {[&](int64_t, int64_t k) { return k == 9 ? 1e12F : normal(); }}));
  }
}

TEST_P(SplitMatmul, MultipliesTwoInputsOfAnySizeWithEveryFormOfTile) {
  pack_every_b();
  n_ = expr::symbol(1, 40);
  k_ = expr::symbol(2, 70);
  for (const std::string& tile : matmul_tiles()) {
    SCOPED_TRACE(tile);
    use_tile("matmul", tile);
    const Tensor product = relu(matmul(input({m_, k_}), input({k_, n_})));
    expect_agreement({product}, {{37, 41, 150}, {1, 3, 5}, {5, 64, 64}, {2, 20, 0}});
    const auto loaded = load({product});
    EXPECT_TRUE(splits(*loaded));
    EXPECT_TRUE(loaded->program.overflow_checks.empty());
  }
  graph_.inputs.clear();
  const Tensor convolved = conv(input({2, 5, 7, 6}), input({20, 5, 3, 3}));
  expect_agreement({convolved});
  EXPECT_TRUE(splits(*load({convolved})));
}

TEST_P(SplitMatmul, SplitsABatchOfTransposedInputsOnceForTwoMatmuls) {
  pack_every_b();
  use_tile("matmul", matmul_tiles().front() + " split");
  const Tensor keys = input({3, 21, 200});
  const std::vector outputs{scores_of(input({3, 19, 200}), keys), scores_of(input({3, 7, 200}), keys)};
  expect_agreement(outputs);
  EXPECT_EQ(dispatches_, 5) << "the scales, both parts, and the matmuls";
  use_trial(1);
  expect_agreement(outputs);
  EXPECT_EQ(dispatches_, 7) << "split-K adds the merges";
}

TEST_P(SplitMatmul, KeepsTheAccuracyOfTwoInputsAtEveryScale) {
  use_tile("matmul", matmul_tiles().front());
  const Element positive = [&](int64_t, int64_t) { return 1 + std::abs(normal()); };
  const Element mixed = [&](int64_t, int64_t) { return normal() * any_power(40); };
  expect_accurate_products_of_inputs(
      520, 20,
      {{normal_times(1), normal_times(1)},
       {positive, positive},
       {normal_times(1e-12F), normal_times(1e-12F)},
       {normal_times(1e20F), [&](int64_t, int64_t) { return positive(0, 0) * 2e-38F; }},
       {normal_times(1e-20F), [&](int64_t, int64_t) { return positive(0, 0) * 5e37F; }},
       {normal_times(1), normal_times(0)},
       {normal_times(1),
        [&](int64_t, int64_t column) { return std::ldexp(normal(), static_cast<int>(column * 9) - 90); }},
       {normal_times(1), mixed},
       {mixed, mixed}});
}

TEST_P(SplitMatmul, FindsTinyElementsOfAnInputThatRowsPickOut) {
  for (const std::string& tile : matmul_tiles()) {
    SCOPED_TRACE(tile);
    use_tile("matmul", tile);
    const Element picks = [](int64_t row, int64_t k) { return k == row * 7 ? 3e9F : 0; };
    expect_accurate_products_of_inputs(
        130, 44,
        {{picks, [&](int64_t, int64_t) { return normal() * any_power(50); }},
         {picks, [&](int64_t k, int64_t column) { return k == 126 && column == 43 ? 1e-13F : normal(); }}});
  }
}

TEST_P(SplitMatmul, PassesOnTheInfinitiesAndNansOfAnInput) {
  use_tile("matmul", matmul_tiles().back());
  const auto with = [&](float special) -> Element {
    return
        [=, this](int64_t k, int64_t column) { return column % 6 == 0 && k == column ? special : normal(); };
  };
  const Element a = [&](int64_t row, int64_t) { return row == 3 ? 0 : normal() / 64; };
  expect_accurate_products_of_inputs(64, 20,
                                     {{a, with(kInfinity)},
                                      {a, with(-kInfinity)},
                                      {a, with(NAN)},
                                      {a, with(3e38F)},
                                      {with(kInfinity), normal_times(0)}});
}

// A result that is computed again is rounded differently, so equal bits show that none was.
TEST_P(SplitMatmul, RepairsNoResultForLossesThatDoNotMatter) {
  pack_every_b();
  use_tile("matmul", matmul_tiles().front());
  const std::vector operands{input({19, 96}), input({96, 24})};
  const auto loaded = load({matmul(operands[0], operands[1])});
  EXPECT_TRUE(splits(*loaded));
  const auto bits_with = [&](float tiny, float of_column_5) {
    random_.seed(1);  // NOLINT(cert-msc32-c,cert-msc51-cpp): the other elements must repeat
    // Row 2 is nearly a row of zeros, which is far below the smallest scale of a block.
    const Value a = matrix(19, 96, [&](int64_t row, int64_t k) {
      if (row == 2) return k == 40 ? 0x1.234567p-88F : 0;
      return 1 + std::abs(normal());
    });
    const Value b = matrix(96, 24, [&](int64_t k, int64_t column) {
      const float element = 1 + std::abs(normal());
      return (k == 7 ? tiny : element) * (column == 5 ? of_column_5 : 1);
    });
    const Value result = result_of(loaded, {a, b});
    std::vector<uint64_t> bits;
    for (int64_t i = 0; i < result.size(); ++i) bits.push_back(i % 24 == 5 ? 0 : element_bits(result, i));
    return bits;
  };
  EXPECT_EQ(bits_with(1e-25F, 1), bits_with(0, 1));
  EXPECT_EQ(bits_with(1e-25F, 0), bits_with(0, 1));
}

INSTANTIATE_TEST_SUITE_P(, SplitMatmul, ::testing::ValuesIn(units_that_split()),
                         ::testing::PrintToStringParamName());

}  // namespace
}  // namespace pumice::testing
