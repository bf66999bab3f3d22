#include "passes/few_queries.hpp"

#include <algorithm>
#include <limits>
#include <unordered_set>
#include <utility>

namespace pumice::passes {
namespace {

using expr::Op;

Expr as_single(const Expr& value) { return expr::cast(ElementType::float32, value); }

Expr with(const Expr& expression, const Expr& variable, const Expr& value) {
  return expr::Rewriter([&](const Expr& node, expr::Rewriter&) {
    return node == variable ? std::optional(value) : std::nullopt;
  })(expression);
}

/// The scores, with one axis for each of `axes`.
Tensor define_scores(const Attention& attention, const ir::Indices& axes) {
  const auto renumbered = [&](const Expr& value, const ir::Indices& at, const ir::Indices& over) {
    ir::Indices by_number(expr::kMostAxes, 0);
    const auto replace = [&](const ir::Indices& old_axes, const ir::Indices& new_axes) {
      for (size_t i = 0; i < new_axes.size(); ++i) by_number[old_axes[i].payload().integer] = new_axes[i];
    };
    replace(axes, at);
    replace(attention.depth, over);
    return expr::substitute_axes(value, by_number);
  };
  // A fused kernel may read more tensors than the builder allows.
  const ir::Shape shape = extents_of(axes);
  const ir::Indices at = ir::axes_of(shape);
  const ir::Indices over = ir::axes_of(extents_of(attention.depth), at.size());
  const Tensor products(attention.product.type().element, shape,
                        ir::Contract{extents_of(over), renumbered(attention.factors.left, at, over),
                                     renumbered(attention.factors.right, at, over)});
  return {ElementType::float32, shape,
          ir::Map{as_single(with(renumbered(attention.score, at, {}), attention.product, products(at)))}};
}

Kernel scoring(const Kernel& whole, const ProductAxes& axes) {
  const Attention& attention = whole.attention.value();
  ir::Indices outer = axes.batch;
  outer.insert(outer.end(), axes.rows.begin(), axes.rows.end());
  outer.push_back(whole.inner.front());
  const Expr product = expr::variable(0, attention.product.type());
  return {.outer = outer,
          .inner = attention.depth,
          .stages = {{ir::Reducer::sum, attention.factors.left * attention.factors.right, product}},
          .factors = attention.factors,
          .output = define_scores(attention, outer),
          .output_index = outer,
          .value = as_single(with(attention.score, attention.product, product)),
          .fused = whole.fused,
          .origins = whole.origins};
}

Kernel weighing(Kernel kernel, const Expr& score) {
  const Attention attention = std::exchange(kernel.attention, std::nullopt).value();
  const Expr mean = kernel.stages.front().result;
  const Expr largest = expr::variable(1, ElementType::float32);
  const Expr total = expr::variable(2, ElementType::float32);
  const Expr sum = expr::variable(3, ElementType::float32);
  const Expr weight =
      expr::apply(Op::exp, {score - expr::max(largest, std::numeric_limits<float>::lowest())});
  kernel.stages = {{ir::Reducer::max, score, largest},
                   {ir::Reducer::sum, weight, total},
                   {ir::Reducer::sum, weight * as_single(attention.value), sum}};

  Expr is_zero = attention.zeroes == Attention::Zeroes::none ? expr::equal(kernel.inner.front()[0], 0)
                                                             : expr::equal(total, 0);
  if (attention.zeroes == Attention::Zeroes::nan) is_zero = is_zero || expr::apply(Op::is_nan, {total});
  kernel.value = with(kernel.value, mean, expr::cast(mean.type(), expr::select(is_zero, 0, sum / total)));
  return kernel;
}

}  // namespace

bool has_few_queries(const ProductAxes& attention) {
  constexpr int64_t kFewestForATile = 8;
  return expr::product(extents_of(attention.rows)).bounds().high < kFewestForATile;
}

void split_attention_of_few_queries(std::vector<Kernel>& kernels) {
  std::vector<Kernel> split;
  std::unordered_set<Tensor> stored;
  for (Kernel& kernel : kernels) {
    stored.insert(kernel.output);
    if (!kernel.attention || !has_few_queries(axes_of(*kernel.attention, kernel.outer))) {
      split.push_back(std::move(kernel));
      continue;
    }
    Kernel scores = scoring(kernel, axes_of(*kernel.attention, kernel.outer));
    const Expr score = scores.output(scores.output_index);
    if (stored.insert(scores.output).second) split.push_back(std::move(scores));
    split.push_back(weighing(std::move(kernel), score));
  }
  kernels = std::move(split);
}

}  // namespace pumice::passes
