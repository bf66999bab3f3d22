#include <gtest/gtest.h>

#include <cmath>
#include <random>

#include "expr/walk.hpp"
#include "test_support.hpp"

namespace pumice::expr {
namespace {

class Simplifier : public ::testing::Test {
 protected:
  Expr batch_ = symbol(0, 2);
  Expr length_ = symbol(1, 13);
  Expr row_ = axis(0, batch_);
  Expr column_ = axis(1, length_);
};

TEST_F(Simplifier, EqualExpressionsAreEqualHoweverTheyWereBuilt) {
  EXPECT_EQ((row_ + 1) * (length_ + 2), (length_ * row_) + length_ + (row_ * 2) + 2);
  EXPECT_NE(row_, axis(0, length_));
  EXPECT_EQ(to_string((row_ * length_) + column_ - 1), "(((i0 * d1) + i1) + -1)");
}

TEST_F(Simplifier, UndoesFlatteningOverDynamicSizes) {
  const Expr flat = (row_ * length_) + column_;
  EXPECT_EQ(flat / length_, row_);
  EXPECT_EQ(flat % length_, column_);
  EXPECT_TRUE(proven(in_range(flat, batch_ * length_)));
  EXPECT_FALSE(proven(in_range(flat + 1, batch_ * length_)));
}

TEST_F(Simplifier, RejoinsQuotientsAndRemainders) {
  const Expr x = axis(0, batch_ * length_ * 6);
  EXPECT_EQ((x / (length_ * 6) * length_ * 6) + (x / 6 % length_ * 6) + (x % 6), x);
}

TEST_F(Simplifier, FindsTheVectorThatALaneLiesIn) {
  const Expr vector = axis(0, 96);
  const Expr lane = (vector * 8) + 5;
  EXPECT_EQ(lane % 32, (vector % 4 * 8) + 5);
  EXPECT_EQ(lane / 32, vector / 4);
  EXPECT_EQ(less(lane, 400), less(vector * 8, 400));
}

TEST_F(Simplifier, TurnsShapeArithmeticBackIntoDimensions) {
  const Expr wide = cast(ElementType::int64, length_);
  EXPECT_EQ(cast(kIndex, (wide * 12) / 4), length_ * 3);
  EXPECT_EQ(equal(wide, -1), boolean(false));
  EXPECT_EQ(min(cast(kIndex, literal(ElementType::int64, INT64_MAX)), length_), length_);
}

TEST_F(Simplifier, KeepsAllBitsOfWideData) {
  const Expr large = cast(ElementType::int64, column_) * (int64_t{1} << 33);
  EXPECT_EQ(cast(kIndex, large % 7).op(), Op::cast);
  EXPECT_EQ(evaluate(cast(ElementType::int64, length_) * (int64_t{1} << 33), std::array<int64_t, 2>{1, 3}),
            int64_t{3} << 33);
}

TEST_F(Simplifier, LeavesFloatsThatMayBeSpecialAlone) {
  const Expr x = variable(0, ElementType::float32);
  EXPECT_EQ((x * 0).op(), Op::multiply);
  EXPECT_EQ((x + 0).op(), Op::add);
  EXPECT_EQ(equal(x, x).op(), Op::equal);
  EXPECT_EQ(x * 1, x);
  EXPECT_TRUE(std::isnan(max(literal(ElementType::float32, std::nan("")), 0).as_float().value_or(0)));
}

TEST_F(Simplifier, FoldsInTheOperandsType) {
  EXPECT_EQ((literal(ElementType::uint8, 200) + 100).as_int(), 44);
  EXPECT_EQ((literal(ElementType::int32, -7) / 2).as_int(), -3);
  EXPECT_EQ((Expr(-7) / 2).as_int(), -4);
  EXPECT_EQ(cast(ElementType::float16, Expr(2049.0)).as_float(), 2049);
  EXPECT_EQ(rounding_cast(ElementType::float16, Expr(2049.0)).as_float(), 2048);
  EXPECT_EQ(rounding_cast(ElementType::float16, Expr(-2051.0)).as_float(), -2052);
  EXPECT_EQ(rounding_cast(ElementType::float16, Expr(2049.001)).as_float(), 2050);
  EXPECT_EQ(literal(ElementType::float16, 1e-12).as_float(), 1e-12F);
}

/// An index expression, beside its value at one point as plain integer arithmetic finds it.
struct Sample {
  Expr expression;
  int64_t value;
};

class RandomIndices {
 public:
  explicit RandomIndices(unsigned seed) : random_(seed) {
    for (int i = 0; i < 2; ++i) {
      symbol_values.push_back(1 + below(9));
      sizes_.push_back({symbol(i, 3), symbol_values.back()});
    }
    for (const int size : {2, 3, 4, 8, 12}) sizes_.push_back({size, size});
    for (int i = 0; i < 3; ++i) {
      const Sample extent = size();
      axes_.push_back({axis(i, extent.expression), below(extent.value)});
      axis_values.emplace_back(axes_.back().value);
    }
  }

  Sample index(int depth) {
    if (depth == 0) return below(4) == 0 ? size() : axes_[below(3)];
    const auto [a, x] = index(depth - 1);
    const auto [b, y] = index(static_cast<int>(below(depth)));
    const auto [d, n] = size();
    const int64_t quotient = (x / n) - (x % n < 0 ? 1 : 0);
    const int64_t offset = below(9) - 4;
    switch (below(10)) {
      case 0: return {(a * d) + b, (x * n) + y};
      case 1: return {a - b, x - y};
      case 2: return {a + offset, x + offset};
      case 3: return {a / d, quotient};
      case 4: return {a % d, x - (quotient * n)};
      case 5: return {(a / d * d * offset) + (a % d * offset) + b, (x * offset) + y};
      case 6: return {min(a, b), std::min(x, y)};
      case 7: return {max(a, d), std::max(x, n)};
      case 8: return {select(in_range(a, d), a, b), x >= 0 && x < n ? x : y};
      default:
        return {select(less((a * 4) + offset, d * 8) || equal(a, b), b, d),
                (x * 4) + offset < n * 8 || x == y ? y : n};
    }
  }

  std::vector<int64_t> symbol_values;
  std::vector<Expr> axis_values;

 private:
  int64_t below(int64_t limit) { return static_cast<int64_t>(random_() % limit); }

  Sample size() {
    const auto [a, x] = sizes_[below(std::ssize(sizes_))];
    const auto [b, y] = sizes_[below(std::ssize(sizes_))];
    switch (below(6)) {
      case 0: return {a * b, x * y};
      case 1: return {a + b, x + y};
      case 2: return {ceil_div(a, 4), (x + 3) / 4};
      default: return {a, x};
    }
  }

  std::mt19937 random_;
  std::vector<Sample> sizes_;
  std::vector<Sample> axes_;
};

TEST(RandomIndex, SimplifiesToItsValueWithinItsBounds) {
  for (int seed = 0; seed < testing::rounds(20000); ++seed) {
    RandomIndices random(seed);
    const auto [expression, value] = random.index(1 + seed % 4);
    ASSERT_EQ(evaluate(substitute_axes(expression, random.axis_values), random.symbol_values), value)
        << "seed " << seed << ": " << to_string(expression);
    ASSERT_TRUE(expression.bounds().low <= value && value <= expression.bounds().high) << "seed " << seed;
  }
}

}  // namespace
}  // namespace pumice::expr
