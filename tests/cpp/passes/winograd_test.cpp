#include "passes/winograd.hpp"

#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>

#include "eval/evaluate.hpp"
#include "graphs.hpp"
#include "passes/optimise.hpp"

namespace pumice::testing {
namespace {

using Symbols = std::vector<int64_t>;

struct Window {
  /// For each spatial axis, the padding before and after the image.
  std::vector<std::pair<int, int>> pads{{1, 1}, {1, 1}};
  int stride = 1;
  int dilation = 1;
  int groups = 1;
};

/// As the operator Conv is lowered, but with the groups folded into the channel index.
Tensor convolved(const Tensor& x, const Tensor& w, const Window& window = {}) {
  const size_t rank = window.pads.size();
  ir::Shape shape{x.shape()[0], w.shape()[0]};
  ir::Shape extents(w.shape().begin() + 2, w.shape().end());
  for (size_t i = 0; i < rank; ++i) {
    const Expr padded = x.shape()[i + 2] + window.pads[i].first + window.pads[i].second;
    shape.push_back(max(((padded - ((extents[i] - 1) * window.dilation) - 1) / window.stride) + 1, 0));
  }
  extents.push_back(w.shape()[1]);
  return ir::contract(shape, extents, [&](const Indices& at, const Indices& over) {
    Indices pixel{at[0], (at[1] / (shape[1] / window.groups) * extents.back()) + over.back()};
    Indices tap{at[1], over.back()};
    Expr inside = expr::boolean(true);
    for (size_t i = 0; i < rank; ++i) {
      pixel.push_back((at[i + 2] * window.stride) + (over[i] * window.dilation) - window.pads[i].first);
      tap.push_back(over[i]);
      inside = inside && in_range(pixel.back(), x.shape()[i + 2]);
    }
    return ir::Factors{select(inside, x(pixel), 0), w(tap)};
  });
}

class Winograd : public ::testing::Test {
 protected:
  Tensor input(ir::Shape shape) { return add_input(graph_, std::move(shape)); }

  bool rewrites(const Tensor& output, Precision precision = Precision::fp16) {
    graph_.outputs = {output};
    rewritten_ = graph_;
    const bool has_products = !passes::use_winograd(rewritten_, limits_, precision).empty();
    EXPECT_EQ(has_products, rewritten_.outputs != graph_.outputs);
    return has_products;
  }

  void expect_same_values(const Tensor& output, const std::vector<Symbols>& sizes = {{}}) {
    ASSERT_TRUE(rewrites(output));
    for (const Symbols& symbols : sizes) {
      std::vector<Value> inputs;
      for (const Tensor& one : graph_.inputs)
        inputs.push_back(random_value(ir::evaluate(one.shape(), symbols), inputs.size()));
      expect_same_values_on(inputs, symbols);
    }
  }

  void expect_same_values_on(const std::vector<Value>& inputs, const Symbols& symbols = {}) const {
    const Value expected = eval::evaluate(graph_.outputs, inputs, symbols).front();
    const Value actual = eval::evaluate(rewritten_.outputs, inputs, symbols).front();
    ASSERT_EQ(actual.shape(), expected.shape());
    for (int64_t i = 0; i < expected.size(); ++i) {
      if (std::isnan(element_as_double(expected, i)) && std::isnan(element_as_double(actual, i))) continue;
      ASSERT_NEAR(element_as_double(actual, i), element_as_double(expected, i), 1e-5) << "element " << i;
    }
  }

  passes::WinogradLimits limits_{.fewest_channels = 4};
  ir::Graph graph_;
  ir::Graph rewritten_;
  Tensor w_ = weight({6, 4, 3, 3});
};

TEST_F(Winograd, AgreesAtAnySizeAndPadding) {
  for (const Window& window :
       {Window{}, Window{{{0, 0}, {0, 0}}}, Window{{{0, 1}, {2, 0}}}, Window{{{4, 3}, {0, 5}}}}) {
    expect_same_values(convolved(input({1, 4, 8, 8}), w_, window));
    expect_same_values(convolved(input({3, 4, 7, 10}), w_, window));
    expect_same_values(convolved(input({2, 4, 9, 7}), w_, window));
  }
}

TEST_F(Winograd, AgreesAtDynamicSizes) {
  const Tensor x = input({expr::symbol(0, 1), 4, expr::symbol(1, 8), expr::symbol(2, 8)});
  expect_same_values(convolved(x, w_), {{1, 8, 8}, {2, 5, 3}, {1, 1, 1}, {0, 4, 4}});
  expect_same_values(convolved(x, w_, {{{0, 0}, {0, 1}}}), {{1, 8, 8}, {2, 5, 4}, {1, 3, 2}});
}

TEST_F(Winograd, ANanReachesOnlyTheWindowsThatCoverIt) {
  ASSERT_TRUE(rewrites(convolved(input({1, 4, 6, 6}), w_)));
  for (size_t pixel = 0; pixel < 36; ++pixel) {
    std::vector<float> elements(144, 1);
    elements[pixel] = NAN;
    expect_same_values_on({Value({1, 4, 6, 6}, elements)});
  }
}

TEST_F(Winograd, LeavesOtherConvolutionsAlone) {
  const Tensor x = input({1, 4, 16, 16});
  ASSERT_TRUE(rewrites(convolved(x, w_)));
  EXPECT_FALSE(rewrites(convolved(x, w_, {.stride = 2})));
  EXPECT_FALSE(rewrites(convolved(x, w_, {.dilation = 2})));
  EXPECT_FALSE(rewrites(convolved(input({1, 8, 16, 16}), w_, {.groups = 2})));
  EXPECT_FALSE(rewrites(convolved(x, weight({6, 4, 3, 5}))));
  EXPECT_FALSE(rewrites(convolved(x, input(w_.shape()))));
  EXPECT_FALSE(rewrites(convolved(input({1, 4, 16}), weight({6, 4, 3}), {{{1, 1}}})));
  EXPECT_FALSE(
      rewrites(convolved(input({1, 4, 8, 8, 8}), weight({6, 4, 3, 3, 3}), {{{1, 1}, {1, 1}, {1, 1}}})));
  EXPECT_FALSE(
      rewrites(convolved(ir::converted(x, ElementType::float64), ir::converted(w_, ElementType::float64))));
}

TEST_F(Winograd, KeepsToItsLimits) {
  const Tensor y = convolved(input({1, 4, 16, 16}), w_);
  EXPECT_FALSE(rewrites(convolved(input({1, 3, 16, 16}), weight({6, 3, 3, 3}))));
  EXPECT_FALSE(rewrites(convolved(input({1, 4, 16, 16}), weight({3, 4, 3, 3}))));
  EXPECT_FALSE(rewrites(convolved(input({1, 4, 1, 256}), w_)));
  limits_ = {.fewest_channels = 4, .fewest_tiles = 64, .most_elements = 8192};
  EXPECT_TRUE(rewrites(y));
  limits_ = {.fewest_channels = 4, .fewest_tiles = 65};
  EXPECT_FALSE(rewrites(y));
  limits_ = {.fewest_channels = 4, .most_elements = 8191};
  EXPECT_FALSE(rewrites(y));
  limits_ = {};
  EXPECT_FALSE(rewrites(y));
}

TEST_F(Winograd, NeverRoundsWhatMustStayFloat32) {
  const Tensor before = scaled(input({1, 4, 8, 8}), 3);
  const Tensor y = convolved(relu(before), w_);
  EXPECT_FALSE(rewrites(y, Precision::model));
  graph_.kept_float32 = {y};
  EXPECT_FALSE(rewrites(y));
  graph_.kept_float32 = {before};
  EXPECT_FALSE(rewrites(y));
}

TEST_F(Winograd, IsThreeKernelsOverFloat16WithTheChannelsInnermost) {
  const Tensor x = relu(input({1, 8, 8, 8}));
  const Tensor first = add(convolved(x, weight({8, 8, 3, 3})), weight({8, 1, 1})).with_origin("first");
  graph_.outputs = {convolved(relu(add(first, x)), weight({8, 8, 3, 3}, 2))};
  const passes::KernelGraph optimised =
      passes::optimise(graph_, {.winograd = limits_}, {.precision = Precision::fp16, .verifies = true});
  const std::vector<passes::Kernel>& kernels = optimised.kernels;
  ASSERT_EQ(kernels.size(), 7) << "the first computes x";
  EXPECT_TRUE(is_elementwise(kernels[1]));
  EXPECT_EQ(passes::count_of(as_matmul(kernels[2]).value_or(passes::MatmulAxes{}).batch).as_int(), 16);
  for (size_t i = 0; i < 6; ++i) {
    const passes::Storage storage = optimised.storage.of(kernels[i].output);
    EXPECT_EQ(storage.type, ElementType::float16) << i;
    EXPECT_EQ(storage.innermost, i % 3 == 0 ? 1 : 4) << i;
  }
  for (size_t i = 1; i < 4; ++i) EXPECT_EQ(kernels[i].origins, std::vector<std::string>{"first"}) << i;
}

}  // namespace
}  // namespace pumice::testing
