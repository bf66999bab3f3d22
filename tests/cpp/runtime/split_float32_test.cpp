// Float32 matmuls and attention on float16 matrix units must be as accurate as plain float32, whatever the
// operands' range. What the device lacks is emulated.
#include <random>

#include "runtime/kernels.hpp"

namespace pumice::testing {
namespace {

using Element = std::function<float(int64_t row, int64_t column)>;

constexpr float kInfinity = std::numeric_limits<float>::infinity();

class SplitFloat32 : public Kernels {
 protected:
  SplitFloat32() { facts_.cores.registers_per_invocation = 1024; }

  void SetUp() override {
    Kernels::SetUp();
    if (!facts_.features.exact_float16_conversion) GTEST_SKIP() << "the device has no float16 arithmetic";
  }

  /// Between them they have every number of stages, and workers along every axis.
  [[nodiscard]] std::vector<std::string> matmul_tiles() const {
    if (unit_.layout) return {"1x3x1 1x1x1 2", "2x1x2 1x1x1 0", "1x1x2 2x1x1 2"};
    return {"1x3x1 1x1x2 1", "2x1x2 1x2x1 2"};
  }

  /// Between them they have every number of stages, several fragments of queries, and every way of
  /// splitting the work.
  [[nodiscard]] std::vector<std::string> attention_tiles() const {
    if (unit_.layout) return {"3x1x1 1x1x1 2", "1x1x1 2x1x1 1"};
    // The lanes that share a query each take whole vectors of its keys.
    const int keys = std::max(8 * unit_.worker_size / unit_.shape.m, 16) / unit_.shape.n;
    return {text("2x1x1 1x{}x1 2", keys), text("3x1x1 1x{}x1 1", 32 / unit_.shape.n),
            text("1x2x1 2x{}x1 1 lean", keys)};
  }

  void use_tile(std::string_view kernel, const std::string& tile) {
    graph_.inputs.clear();
    prefer(unit_.name, text("{} {}", kernel, tile));
  }

  [[nodiscard]] static bool splits(const runtime::LoadedProgram& loaded) {
    return has_shader_with(loaded, "SPLITS_FLOAT32 1");
  }

  float normal() { return std::normal_distribution<float>()(random_); }
  /// Between 2^-most and 2^most.
  float any_power(int most) { return std::ldexp(1.0F, static_cast<int>(random_() % (2 * most)) - most); }

  static Value matrix(int64_t rows, int64_t columns, const Element& element) {
    std::vector<float> elements;
    for (int64_t i = 0; i < rows * columns; ++i) elements.push_back(element(i / columns, i % columns));
    return {{rows, columns}, elements};
  }

  Value result_of(const std::shared_ptr<const runtime::LoadedProgram>& loaded,
                  const std::vector<Value>& inputs) {
    const runtime::GpuRun run = runner_->start({.loaded = loaded}, pointers_to(inputs));
    EXPECT_TRUE(run.finish().overflows().empty());
    const Value result = run.finish().result(0);
    return Value::copy_of(result.type(), result.shape(), result.bytes());
  }

  /// Each element may be off by this share of its entry in `sizes`. One that is not finite must be the same.
  static void expect_within(double share, const Value& actual, const Value& expected, const Value& sizes) {
    for (int64_t i = 0; i < expected.size(); ++i) {
      const double wanted = element_as_double(expected, i);
      const double got = element_as_double(actual, i);
      if (std::isfinite(wanted)) {
        ASSERT_NEAR(got, wanted, share * element_as_double(sizes, i)) << "element " << i;
      } else {
        ASSERT_TRUE(got == wanted || (std::isnan(got) && std::isnan(wanted)))
            << "element " << i << " is " << got;
      }
    }
  }

  static Tensor absolute(const Tensor& x) {
    return ir::map(x.shape(), [&](const Indices& at) { return expr::apply(expr::Op::abs, {x(at)}); });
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

  /// Any B that is no weight is then split, unless the matmul is too narrow or shallow.
  void pack_every_b() {
    performance_.fewest_rows_to_pack = 2;
    performance_.shortest_side_to_pack = 1;
    performance_.fewest_multiplies_to_pack = 1;
  }

  /// The root mean square of the errors, each relative to its entry in `sizes`.
  static double error_of(const Value& actual, const Value& expected, const Value& sizes) {
    double squares = 0;
    for (int64_t i = 0; i < expected.size(); ++i) {
      const double error = element_as_double(actual, i) - element_as_double(expected, i);
      if (std::isfinite(error) && error != 0) squares += std::pow(error / element_as_double(sizes, i), 2);
    }
    return std::sqrt(squares / static_cast<double>(expected.size()));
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

  Element normal_times(float scale) {
    return [=, this](int64_t, int64_t) { return normal() * scale; };
  }

  target::MatrixUnit unit_ = GetParam().unit.value();
  std::minstd_rand random_{1};  // NOLINT(cert-msc32-c,cert-msc51-cpp): a test must repeat
};

TEST_P(SplitFloat32, MultipliesAndConvolvesWithEveryFormOfTile) {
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

TEST_P(SplitFloat32, ServesSplitKAndASingleRow) {
  use_tile("matmul", matmul_tiles().front() + " split");
  expect_agreement({matmul(input({1, 200}), weight({200, 24}))});
  use_trial(1);
  const Value b = matrix(200, 24, normal_times(1));
  EXPECT_TRUE(expect_accurate_products(b, {normal_times(1), normal_times(1e-30F)}));
  EXPECT_EQ(load(graph_.outputs)->program.shaders.size(), 2) << "the second merges the splits";
}

TEST_P(SplitFloat32, KeepsFloat32sAccuracyAtEveryScale) {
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

TEST_P(SplitFloat32, FindsTinyElementsThatWeightsPickOut) {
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
TEST_P(SplitFloat32, RepairsLossesThatAllHaveOneSign) {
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

TEST_P(SplitFloat32, RepairsResultsThatAreStoredEightAtATime) {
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

TEST_P(SplitFloat32, PassesOnInfinitiesAndNans) {
  use_tile("matmul", matmul_tiles().back());
  const auto with = [&](float special) -> Element {
    return [=, this](int64_t row, int64_t k) { return row % 6 == 0 && k == row ? special : normal(); };
  };
  const Value b = matrix(64, 20, [&](int64_t, int64_t column) { return column == 3 ? 0 : normal() / 64; });
  EXPECT_TRUE(expect_accurate_products(b, {with(kInfinity), with(-kInfinity), with(NAN), with(3e38F)}));
}

TEST_P(SplitFloat32, LeavesWeightsThatWouldLoseBitsToPlainFloat32) {
  use_tile("matmul", matmul_tiles().front());
  for (const float odd : {1e-12F, kInfinity, NAN}) {
    const Value b =
        matrix(64, 16, [&](int64_t k, int64_t column) { return k == 9 && column == 7 ? odd : normal(); });
    EXPECT_FALSE(
        expect_accurate_products(b, {[&](int64_t, int64_t k) { return k == 9 ? 1e12F : normal(); }}));
  }
}

TEST_P(SplitFloat32, MultipliesTwoInputsOfAnySizeWithEveryFormOfTile) {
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

TEST_P(SplitFloat32, SplitsABatchOfTransposedInputsOnceForTwoMatmuls) {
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

TEST_P(SplitFloat32, KeepsTheAccuracyOfTwoInputsAtEveryScale) {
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

TEST_P(SplitFloat32, FindsTinyElementsOfAnInputThatRowsPickOut) {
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

TEST_P(SplitFloat32, PassesOnTheInfinitiesAndNansOfAnInput) {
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
TEST_P(SplitFloat32, RepairsNoResultForLossesThatDoNotMatter) {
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

TEST_P(SplitFloat32, AttendsWithEveryFormOfTile) {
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

TEST_P(SplitFloat32, AttendsAccuratelyAtEveryScale) {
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

TEST_P(SplitFloat32, LeavesScoresThatAmplifyTinyKeysToPlainFloat32) {
  use_tile("attention", attention_tiles().front());
  EXPECT_FALSE(splits(*load({mixed(softmax(scaled(scores_of(head(20), head(45)), 1e9), 2), head(45))})));
}

TEST_P(SplitFloat32, AttendsAccuratelyWhereOnlySomeResultsAreTiny) {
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

TEST_P(SplitFloat32, AttendsAccuratelyWhereLargeQueriesMeetTinyKeysOrTheReverse) {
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
TEST_P(SplitFloat32, RepairsNoAttentionWhoseValuesOnlyCancel) {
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

TEST_P(SplitFloat32, AttendsToManyKeysOfOneSignWithoutDrift) {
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

Mode splitting_on(const char* name, target::MatrixUnit unit) { return {name, false, false, false, unit}; }

INSTANTIATE_TEST_SUITE_P(
    , SplitFloat32,
    ::testing::Values(
        splitting_on("mma", unit_named("split float32 mma")),
        splitting_on("16x16x16_by_32", cooperative_unit({16, 16, 16}, 32, ElementType::float32)),
        splitting_on("16x16x16_by_64", cooperative_unit({16, 16, 16}, 64, ElementType::float32)),
        splitting_on("8x16x16_by_16", cooperative_unit({8, 16, 16}, 16, ElementType::float32)),
        splitting_on("8x8x8_by_8", cooperative_unit({8, 8, 8}, 8, ElementType::float32))),
    ::testing::PrintToStringParamName());

}  // namespace
}  // namespace pumice::testing
