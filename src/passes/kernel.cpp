#include "passes/kernel.hpp"

#include <algorithm>

#include "expr/walk.hpp"
#include "passes/integer_products.hpp"

namespace pumice::passes {

ir::Shape extents_of(const ir::Indices& axes) {
  ir::Shape extents;
  for (const Expr& axis : axes) extents.push_back(axis[0]);
  return extents;
}

ir::Indices without_unit_axes(ir::Indices axes) {
  std::erase_if(axes, [](const Expr& axis) { return axis.op() != expr::Op::axis; });
  return axes;
}

uint64_t axes_in(const std::vector<Expr>& expressions) {
  uint64_t axes = 0;
  for (const Expr& expression : expressions) axes |= expression.axes();
  return axes;
}

std::vector<Expr> expressions_of(const Attention& attention) {
  return {attention.factors.left, attention.factors.right, attention.score, attention.value};
}

Attention rewritten(Attention attention, expr::Rewriter& rewrite) {
  for (Expr* part : {&attention.factors.left, &attention.factors.right, &attention.score, &attention.value})
    *part = rewrite(*part);
  return attention;
}

void rewrite_all(Kernel& kernel, expr::Rewriter& rewrite) {
  kernel.output_index = rewrite(kernel.output_index);
  kernel.value = rewrite(kernel.value);
  for (Stage& stage : kernel.stages) stage.body = rewrite(stage.body);
  if (auto& factors = kernel.factors) factors = {rewrite(factors->left), rewrite(factors->right)};
  if (auto& attention = kernel.attention) attention = rewritten(*attention, rewrite);
}

void put_origins_before(Kernel& kernel, const Kernel& source) {
  std::vector<std::string> origins = source.origins;
  for (const std::string& origin : kernel.origins) {
    if (std::ranges::count(origins, origin) == 0) origins.push_back(origin);
  }
  kernel.origins = std::move(origins);
}

// The total is 0 where all scores are minus infinity, or where there are no keys.
Expr is_zero_row(const Kernel& kernel, const Expr& total) {
  const Attention::Zeroes zeroes = kernel.attention.value().zeroes;
  if (zeroes == Attention::Zeroes::none) return expr::equal(expr::product(extents_of(kernel.inner)), 0);
  const Expr is_masked = expr::equal(total, 0);
  return zeroes == Attention::Zeroes::masked ? is_masked
                                             : is_masked || expr::apply(expr::Op::is_nan, {total});
}

std::vector<Expr> loads_of(const Kernel& kernel) {
  std::vector<Expr> roots = kernel.attention ? expressions_of(*kernel.attention) : std::vector<Expr>();
  for (const Stage& stage : kernel.stages) roots.push_back(stage.body);
  roots.push_back(kernel.value);
  return expr::loads_in(roots);
}

std::vector<Expr> multiplied_loads(const Kernel& kernel) {
  if (const auto& attention = kernel.attention)
    return expr::loads_in(std::vector{attention->factors.left, attention->factors.right, attention->value});
  return kernel.factors ? expr::loads_in(std::vector{kernel.factors->left, kernel.factors->right})
                        : std::vector<Expr>();
}

std::unordered_set<Tensor> tensors_in(const std::vector<Expr>& loads) {
  std::unordered_set<Tensor> tensors;
  for (const Expr& load : loads) tensors.insert(Tensor::read_by(load));
  return tensors;
}

Kernel writing(const Tensor& output, const ir::Indices& axes, ir::Indices index, const Expr& value) {
  return {.outer = without_unit_axes(axes),
          .output = output,
          .output_index = std::move(index),
          .value = value,
          .origins = {output.origin()}};
}

Kernel epilogue_of(const Kernel& whole, const Expr& value) {
  return {.outer = whole.outer,
          .output = whole.output,
          .output_index = whole.output_index,
          .value = value,
          .fused = whole.fused,
          .origins = whole.origins};
}

bool multiplies_bytes(const Kernel& kernel) {
  return kernel.factors && is_signed_byte(kernel.factors->left) && is_signed_byte(kernel.factors->right);
}

ProductAxes roles_of(const Attention& attention, const ir::Indices& outer) {
  ProductAxes axes;
  for (const Expr& axis : outer) {
    const auto is_among = [&](uint64_t bits) { return (bits & axis.axes()) != 0; };
    (is_among(attention.batch_axes)    ? axes.batch
     : is_among(attention.column_axes) ? axes.columns
                                       : axes.rows)
        .push_back(axis);
  }
  return axes;
}

void assign_roles(Attention& attention, const ir::Indices& outer) {
  const uint64_t of_keys = attention.factors.right.axes();
  const uint64_t of_weights = attention.factors.left.axes() | of_keys | attention.score.axes();
  const uint64_t not_rows = axes_in(outer) & (of_keys | attention.value.axes());
  attention.batch_axes = not_rows & of_weights;
  attention.column_axes = not_rows & ~of_weights;
}

std::optional<ProductAxes> as_matrix_product(const Kernel& kernel) {
  constexpr int64_t kFewestColumns = 4;
  if (!kernel.factors || kernel.inner.empty()) return std::nullopt;
  const expr::Type type = kernel.factors->left.type();
  if ((!is_float(type) || type == ElementType::float64) && !multiplies_bytes(kernel)) return std::nullopt;
  ProductAxes axes;
  for (const Expr& axis : kernel.outer) {
    const bool in_left = (kernel.factors->left.axes() & axis.axes()) != 0;
    const bool in_right = (kernel.factors->right.axes() & axis.axes()) != 0;
    (!in_right ? axes.rows : in_left ? axes.batch : axes.columns).push_back(axis);
  }
  if (expr::product(extents_of(axes.columns)).bounds().high < kFewestColumns) return std::nullopt;
  return axes;
}

}  // namespace pumice::passes
