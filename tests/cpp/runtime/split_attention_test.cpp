#include "runtime/split_float32.hpp"

namespace pumice::testing {
namespace {

class SplitAttention : public SplitFloat32 {
 protected:
  /// Between them they have every number of stages, several fragments of queries, and every way of
  /// splitting the work.
  [[nodiscard]] std::vector<std::string> attention_tiles() const {
    if (unit_.layout) return {"3x1x1 1x1x1 2", "1x1x1 2x1x1 1"};
    // The lanes that share a query each take whole vectors of its keys.
    const int keys = std::max(8 * unit_.worker_size / unit_.shape.m, 16) / unit_.shape.n;
    return {text("2x1x1 1x{}x1 2", keys), text("3x1x1 1x{}x1 1", 32 / unit_.shape.n),
            text("1x2x1 2x{}x1 1 lean", keys)};
  }

  Tensor head(int64_t rows) { return ir::reshape(input({rows, 24}), {1, rows, 24}); }

  /// Attention of 20 queries over 45 keys, and the same with the sizes of the values. The inputs are the
  /// queries, the keys, the values and any bias.
  std::vector<Tensor> attention_and_its_sizes(double scale, bool has_bias = false) {
    const Tensor queries = head(20);
    const Tensor scores = scaled(scores_of(queries, head(45)), scale);
    const Tensor values = head(45);
    const Tensor weights = softmax(has_bias ? add(scores, input({20, 45})) : scores, 2);
    return {mixed(weights, values), mixed(weights, absolute(values))};
  }
};

TEST_P(SplitAttention, AttendsWithEveryFormOfTile) {
  for (const std::string& tile : attention_tiles()) {
    SCOPED_TRACE(tile);
    use_tile("attention", tile);
    m_ = expr::symbol(0, 70);
    const Tensor scores = add(scores_of(input({2, m_, 20}), input({2, n_, 20})), input({m_, n_}));
    const Tensor attended = mixed(softmax(scores, 2), input({2, n_, 42}));
    expect_agreement({attended}, {{70, 67}, {17, 1}, {30, 0}});
    EXPECT_TRUE(splits(*load({attended})));
  }
}

TEST_P(SplitAttention, AttendsAccuratelyAtEveryScale) {
  for (const std::string& tile : attention_tiles()) {
    SCOPED_TRACE(tile);
    use_tile("attention", tile);
    const std::vector outputs = attention_and_its_sizes(0.2);
    const auto loaded = load({outputs[0]});
    EXPECT_TRUE(splits(*loaded));
    EXPECT_FALSE(has_shader_with(*loaded, "#define DOT_SCALE "));
    const auto expect_accuracy = [&](float query_scale, const Element& value) {
      const std::vector inputs{matrix(20, 24, normal_times(query_scale)),
                               matrix(45, 24, normal_times(1 / query_scale)), matrix(45, 24, value)};
      const std::vector<Value> expected = eval::evaluate(outputs, inputs);
      expect_within(3e-6, result_of(loaded, inputs), expected[0], expected[1]);
    };
    for (const float scale : {1.0F, 1e3F, 1e7F, 1e-7F}) expect_accuracy(scale, normal_times(1));
    for (const float scale : {1e-5F, 1e-20F, 1e20F, 0.0F}) expect_accuracy(1, normal_times(scale));
    for (const int64_t tiny : {2, 13, 23})
      expect_accuracy(1, [&](int64_t, int64_t column) { return normal() * (column == tiny ? 1e-10F : 1); });
    for (const float odd : {kInfinity, NAN})
      expect_accuracy(1,
                      [&](int64_t key, int64_t column) { return key == 40 && column == 2 ? odd : normal(); });
  }
}

TEST_P(SplitAttention, LeavesScoresThatAmplifyTinyKeysToPlainFloat32) {
  use_tile("attention", attention_tiles().front());
  EXPECT_FALSE(splits(*load({mixed(softmax(scaled(scores_of(head(20), head(45)), 1e9), 2), head(45))})));
}

TEST_P(SplitAttention, AttendsAccuratelyWhereOnlySomeResultsAreTiny) {
  use_tile("attention", attention_tiles().back());
  const std::vector outputs = attention_and_its_sizes(0.2, true);
  const auto loaded = load({outputs[0]});
  EXPECT_TRUE(splits(*loaded));
  const auto expect_accuracy = [&](const Element& value, const Element& bias) {
    const std::vector inputs{matrix(20, 24, normal_times(1)), matrix(45, 24, normal_times(1)),
                             matrix(45, 24, value), matrix(20, 45, bias)};
    const std::vector<Value> expected = eval::evaluate(outputs, inputs);
    expect_within(3e-6, result_of(loaded, inputs), expected[0], expected[1]);
  };
  const Element mask = [](int64_t row, int64_t key) {
    return row == 5 || (row % 3 == 0 && key >= 9) ? -kInfinity : 0;
  };
  // The mask leaves only tiny values: in every column, and then in a few.
  expect_accuracy([&](int64_t key, int64_t) { return normal() * (key < 9 ? 1e-12F : 1); }, mask);
  for (const float tiny : {1e-8F, 1e-13F}) {
    expect_accuracy(
        [&](int64_t key, int64_t column) { return normal() * (key < 9 && column % 7 == 2 ? tiny : 1); },
        mask);
  }
  // Each result is one weight, and some of those are tiny.
  expect_accuracy([](int64_t key, int64_t column) { return key == column ? 1 : 0; },
                  [](int64_t row, int64_t key) { return (row + key) % 11 == 0 ? -28 : 0; });
}

TEST_P(SplitAttention, AttendsAccuratelyWhereLargeQueriesMeetTinyKeysOrTheReverse) {
  use_tile("attention", attention_tiles().front());
  const std::vector outputs = attention_and_its_sizes(2);
  const auto loaded = load({outputs[0]});
  EXPECT_TRUE(splits(*loaded));
  for (const float size : {4e3F, 6e4F}) {
    const Element large = [&](int64_t, int64_t) { return std::copysign(size, normal()); };
    for (const auto& [query, key] : {std::pair(large, normal_times(1e-7F)), {normal_times(1e-7F), large}}) {
      const std::vector inputs{matrix(20, 24, query), matrix(45, 24, key), matrix(45, 24, normal_times(1))};
      const std::vector<Value> expected = eval::evaluate(outputs, inputs);
      EXPECT_LE(error_of(result_of(loaded, inputs), expected[0], expected[1]), 2e-7) << size;
    }
  }
}

// A result that is computed again is rounded differently, so equal bits show that none was.
TEST_P(SplitAttention, RepairsNoAttentionWhoseValuesOnlyCancel) {
  use_tile("attention", attention_tiles().front());
  const Tensor queries = head(20);
  const Tensor dots = scores_of(queries, head(46));
  const auto loaded = load({mixed(softmax(scaled(dots, 0.2), 2), head(46))});
  const auto bits_with = [&](float of_odd_keys) {
    random_.seed(1);  // NOLINT(cert-msc32-c,cert-msc51-cpp): the other elements must repeat
    // Keys come in equal pairs, which get equal weights.
    const Value pairs = matrix(23, 24, normal_times(1));
    const Element key = [&](int64_t row, int64_t i) {
      return static_cast<float>(element_as_double(pairs, (row / 2 * 24) + i));
    };
    const Element value = [&](int64_t row, int64_t column) {
      if (column != 5) return normal();
      return row < 2 ? 1e-20F : row % 2 == 1 ? of_odd_keys : 1e-3F;
    };
    const Value result =
        result_of(loaded, {matrix(20, 24, normal_times(1)), matrix(46, 24, key), matrix(46, 24, value)});
    std::vector<uint64_t> bits;
    for (int64_t i = 0; i < result.size(); ++i) bits.push_back(i % 24 == 5 ? 0 : element_bits(result, i));
    return bits;
  };
  EXPECT_EQ(bits_with(-1e-3F), bits_with(1e-3F));
}

TEST_P(SplitAttention, AttendsToManyKeysOfOneSignWithoutDrift) {
  use_tile("attention", attention_tiles().front());
  const Tensor queries = head(8);
  const Tensor dots = scores_of(queries, head(2000));
  const Tensor attended = mixed(softmax(scaled(dots, 0.05), 2), head(2000));
  const auto loaded = load({attended});
  EXPECT_TRUE(splits(*loaded));
  const Element positive = [&](int64_t, int64_t) { return 1 + std::abs(normal()); };
  const std::vector inputs{matrix(8, 24, positive), matrix(2000, 24, positive), matrix(2000, 24, positive)};
  const Value expected = eval::evaluate(graph_.outputs, inputs).front();
  expect_within(1.5e-6, result_of(loaded, inputs), expected, expected);
}

INSTANTIATE_TEST_SUITE_P(, SplitAttention, ::testing::ValuesIn(units_that_split()),
                         ::testing::PrintToStringParamName());

}  // namespace
}  // namespace pumice::testing
