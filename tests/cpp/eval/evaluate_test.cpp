#include "eval/evaluate.hpp"

#include <gtest/gtest.h>

#include <cmath>
#include <cstring>

#include "eval/magnitudes.hpp"
#include "eval/sweep.hpp"
#include "ir/builder.hpp"
#include "support/element_type.hpp"
#include "support/float_format.hpp"

namespace pumice::eval {
namespace {

using ir::Expr;
using ir::Indices;
using ir::Reducer;
using ir::Tensor;
using Doubles = std::vector<double>;
using Sizes = std::vector<int64_t>;

Doubles doubles(const Value& value) {
  Doubles elements(value.size());
  for (int64_t index = 0; index < value.size(); ++index) elements[index] = element_as_double(value, index);
  return elements;
}

Doubles run(const Tensor& root, const std::vector<Value>& inputs = {}, const Sizes& symbols = {}) {
  return doubles(evaluate({&root, 1}, inputs, symbols).at(0));
}

/// Small whole numbers without a short period, so that sums of them are exact.
Value pattern(const Sizes& shape) {
  std::vector<float> elements(element_count(shape));
  for (size_t index = 0; index < elements.size(); ++index)
    elements[index] = static_cast<float>(index * index % 23) - 11;
  return {shape, elements};
}

TEST(Sweep, VisitsEveryPointOnceWhateverTheBlockSize) {
  const Sizes extents{3, 1, 5, 7};
  const Indices at = ir::axes_of({3, 1, 5, 7});
  const Expr body = (at[0] * 100) + (at[2] * 10) + at[3];
  for (int64_t block_size = 1; block_size < 120; ++block_size) {
    Sizes seen(105);
    const auto add = [&](int64_t start, std::span<const expr::Scalar> values) {
      EXPECT_LE(std::ssize(values), block_size);
      for (const expr::Scalar value : values) seen.at(start++) += value.integer + 1;
    };
    sweep(body, loops_over(extents), {}, add, block_size);
    for (int64_t point = 0; point < 105; ++point) {
      ASSERT_EQ(seen[point] - 1, (point / 35 * 100) + (point / 7 % 5 * 10) + (point % 7)) << block_size;
    }
  }
}

TEST(Evaluate, TransposesAndBroadcastsAcrossBlocks) {
  for (const Sizes& shape : {Sizes{3, 2500}, Sizes{2500, 3}, Sizes{70, 33}}) {
    const Value matrix = pattern(shape);
    const Tensor x = ir::constant(matrix);
    const Doubles given = doubles(matrix);
    Doubles expected;
    for (int64_t column = 0; column < shape[1]; ++column) {
      for (int64_t row = 0; row < shape[0]; ++row)
        expected.push_back(given[(row * shape[1]) + column] * given[column]);
    }
    EXPECT_EQ(run(ir::map({shape[1], shape[0]},
                          [&](const Indices& at) { return x({at[1], at[0]}) * x({0, at[0]}); })),
              expected);
  }
}

TEST(Evaluate, UsesTheSymbolsValuesAndNotTheirExamples) {
  const Expr length = expr::symbol(0, 100);
  const Tensor x = ir::input(0, ElementType::int64, {length});
  const Tensor y =
      ir::map({length}, [&](const Indices& at) { return x({length - at[0] - 1}) + cast(x.type(), length); });
  EXPECT_EQ(run(y, {Value({3}, Sizes{1, 1LL << 40, -9})}, {3}), (Doubles{-6, 0x1p40 + 3, 4}));
  EXPECT_EQ(run(y, {Value({0}, Sizes{})}, {0}), Doubles{});
}

TEST(Evaluate, LoadsOutOfRangeStayInsideTheTensor) {
  const Tensor x = ir::input(0, ElementType::float32, {expr::symbol(0, 2)});
  const Tensor far = ir::map({3}, [&](const Indices& at) { return x({(at[0] - 1) * 1000000000}); });
  EXPECT_EQ(run(far, {Value({2}, std::vector<float>{7, 7})}, {2}), (Doubles{7, 7, 7}));
  EXPECT_EQ(run(far, {Value({0}, std::vector<float>{})}, {0}), (Doubles{0, 0, 0}));
}

TEST(Evaluate, ReadsUnalignedConstants) {
  const std::array<double, 2> elements{1.5, -2};
  alignas(8) std::array<std::byte, 17> bytes{};
  std::memcpy(&bytes[1], elements.data(), sizeof elements);
  const Tensor x = ir::constant(Value(ElementType::float64, {2}, std::span(bytes).subspan(1)));
  EXPECT_EQ(run(ir::map({2}, [&](const Indices& at) { return -x(at); })), (Doubles{-1.5, 2}));
}

TEST(Evaluate, ReducesRowsOfAnyCountAndLength) {
  for (const Sizes& shape : {Sizes{1, 5000}, Sizes{7, 333}, Sizes{2500, 3}}) {
    const Value matrix = pattern(shape);
    const Tensor x = ir::constant(matrix);
    Doubles sums(shape[0]);
    Doubles maxima(shape[0], -INFINITY);
    int64_t position = 0;
    for (const double element : doubles(matrix)) {
      const int64_t row = position++ / shape[1];
      sums[row] += element;
      maxima[row] = std::max(maxima[row], element);
    }
    const auto element = [&](const Indices& at, const Indices& over) { return x({at[0], over[0]}); };
    EXPECT_EQ(run(ir::reduce(Reducer::sum, {shape[0]}, {shape[1]}, element)), sums);
    EXPECT_EQ(run(ir::reduce(Reducer::max, {shape[0]}, {shape[1]}, element)), maxima);
  }
}

TEST(Evaluate, ReducingNothingGivesTheIdentity) {
  const auto two = [](const Indices&, const Indices&) { return expr::literal(ElementType::float32, 2); };
  EXPECT_EQ(run(ir::reduce(Reducer::product, {}, {0}, two)), Doubles{1});
  EXPECT_EQ(run(ir::reduce(Reducer::max, {}, {0}, two)), Doubles{-INFINITY});
  EXPECT_EQ(run(ir::contract({2}, {0},
                             [&](const Indices& at, const Indices& over) {
                               return ir::Factors{two(at, over), two(at, over)};
                             })),
            (Doubles{0, 0}));
}

TEST(Evaluate, SumsFloatsInDoublePrecision) {
  const Tensor x = ir::constant(Value({3}, std::vector<float>{1e8F, 1, 1}));
  const Tensor sum = ir::reduce(Reducer::sum, {}, {4}, [&](const Indices&, const Indices& over) {
    return select(less(over[0], 3), x(over), -1e8);
  });
  EXPECT_EQ(run(sum), Doubles{2});
}

TEST(Evaluate, AContractionEqualsItsReduction) {
  for (const int64_t depth : {1, 7, 600}) {
    const Tensor a = ir::constant(pattern({3, 11, depth}));
    const Tensor b = ir::constant(pattern({depth + 1, 5, 3}));
    // Its axes are a column, a batch, one that neither factor uses, and a row.
    const auto factors = [&](const Indices& at, const Indices& over) {
      return ir::Factors{a({at[1], at[3], over[1]}), b({over[0] + over[1], at[0], at[1]})};
    };
    const auto product = [&](const Indices& at, const Indices& over) {
      return factors(at, over).left * factors(at, over).right;
    };
    EXPECT_EQ(run(ir::contract({5, 3, 2, 11}, {2, depth}, factors)),
              run(ir::reduce(Reducer::sum, {5, 3, 2, 11}, {2, depth}, product)));
  }
}

TEST(Evaluate, RoundsFloat16OnlyInResults) {
  const Tensor x = ir::map({1}, [](const Indices&) { return expr::literal(ElementType::float16, 512); });
  const Tensor square = ir::reshape(ir::map({1}, [&](const Indices& at) { return x(at) * x(at); }), {});
  const Tensor back = ir::map({}, [&](const Indices& at) { return square(at) / 1024; });
  const std::vector<Value> results = evaluate(std::vector{square, back});
  EXPECT_EQ(results.at(0).type(), ElementType::float16);
  EXPECT_EQ(doubles(results.at(0)), Doubles{INFINITY});
  EXPECT_EQ(doubles(results.at(1)), Doubles{256});
}

TEST(Evaluate, RoundsToEveryFloat16AsTheGeneralConversionDoes) {
  using enum ElementType;
  Doubles values;
  for (uint64_t code = 0; code < 0x7bff; ++code) {
    const double tie = (decode_float(float16, code) + decode_float(float16, code + 1)) / 2;
    for (const double size :
         {decode_float(float16, code), std::nextafter(tie, 0), tie, std::nextafter(tie, 1e9)})
      values.insert(values.end(), {size, -size});
  }
  values.insert(values.end(), {1e-300, 65504, 65519, 65520, -1e300, INFINITY, NAN});
  const Tensor x = ir::constant(Value({std::ssize(values)}, values));
  const Value stored = value_of(ir::converted(x, float16));
  const Value rounded = value_of(ir::map(x.shape(), [&](const Indices& at) {
    return expr::cast(float32, expr::rounding_cast(float16, x(at)));
  }));
  for (int64_t i = 0; i < std::ssize(values); ++i) {
    ASSERT_EQ(element_bits(stored, i), encode_float(float16, values[i])) << values[i];
    ASSERT_EQ(element_bits(rounded, i), encode_float(float32, rounded_to(float16, values[i]))) << values[i];
  }
}

TEST(Evaluate, CopiesKeepTheBitsOfASignallingNan) {
  const std::vector<uint32_t> bits{0x3f800000, 0x7f800001, 0xff800000, 0xffc00002};
  const Tensor x = ir::constant(Value::copy_of(ElementType::float32, {4}, std::as_bytes(std::span(bits))));
  const Value copy = value_of(ir::map({3}, [&](const Indices& at) { return x({at[0] + 1}); }));
  for (int64_t i = 0; i < 3; ++i) EXPECT_EQ(element_bits(copy, i), bits[i + 1]);
}

TEST(Evaluate, BitCastsKeepTheBitsOfASignallingNan) {
  for (const uint32_t last : {0xff800000U, 0xff800001U}) {
    const std::vector<uint32_t> bits{0x3f800000, 0x80000001, last};
    for (const ElementType from : {ElementType::float32, ElementType::uint32}) {
      const ElementType to = from == ElementType::float32 ? ElementType::uint32 : ElementType::float32;
      const Tensor x = ir::constant(Value::copy_of(from, {3}, std::as_bytes(std::span(bits))));
      const Value cast = value_of(ir::map({3}, [&](const Indices& at) { return expr::bit_cast(to, x(at)); }));
      for (int64_t i = 0; i < 3; ++i) EXPECT_EQ(element_bits(cast, i), bits[i]);
    }
  }
}

TEST(Evaluate, MapsThatShareASweepGetTheirOwnValues) {
  const Tensor x = ir::constant(pattern({90, 48}));
  // The first and the last axis both move along a row of x, but only the last does so within a block.
  const auto element = [&](const Indices& at) { return x({at[1], (at[0] * 16) + at[2]}); };
  const std::vector maps{ir::map({3, 90, 16}, [&](const Indices& at) { return (element(at) * 3) + 1; }),
                         ir::map({3, 90, 16}, [&](const Indices& at) {
                           return expr::cast(ElementType::float16, element(at) * 3);
                         })};
  ASSERT_TRUE(can_share_a_sweep(maps[0], maps[1]));
  EXPECT_FALSE(can_share_a_sweep(maps[0], ir::converted(x, ElementType::float16)));
  const std::vector<Value> values = values_in_one_sweep(maps);
  const Doubles source = run(x);
  for (int64_t i = 0; i < values[0].size(); ++i) {
    const double tripled = 3 * source[(i / 16 % 90 * 48) + (i / 16 / 90 * 16) + (i % 16)];
    ASSERT_EQ(element_as_double(values[0], i), tripled + 1);
    ASSERT_EQ(element_as_double(values[1], i), tripled);
  }
}

TEST(Magnitudes, AreTheSameInBothOrdersOfVisiting) {
  for (const int64_t length : {3, 1500}) {
    std::vector<float> elements(4 * length, 0);
    elements[1] = -5;
    elements[length - 1] = 0.25F;
    elements[length] = 1e-40F;
    elements[(3 * length) - 2] = NAN;
    elements[(3 * length) - 1] = 2;
    const Tensor x = ir::constant(Value({4, length}, elements));
    for (const bool lines_are_adjacent : {false, true}) {
      const auto [largest, smallest] = magnitudes_of(
          ir::map(x.shape(), [&](const Indices& at) { return x(at) * 2; }), 1, lines_are_adjacent);
      EXPECT_EQ(largest[0], 10);
      EXPECT_TRUE(std::isnan(largest[2]));
      EXPECT_EQ(largest[3], 0);
      EXPECT_EQ(smallest, (std::vector<float>{0.5F, INFINITY, 4, INFINITY}));
    }
  }
}

}  // namespace
}  // namespace pumice::eval
