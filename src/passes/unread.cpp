#include "passes/unread.hpp"

#include <algorithm>
#include <ranges>

#include "expr/walk.hpp"

namespace pumice::passes {
namespace {

/// Runs the kernel at one index of an outer axis.
void fix_axis(Kernel& kernel, const Expr& axis, const Expr& index) {
  // An index may be out of range, where a reader pads or a dynamic size is 0. Then nothing must be written.
  const Expr count = expr::select(expr::in_range(index, axis[0]), 1, 0);
  if (count.as_int() == 0) return;
  expr::Rewriter fix([&](const Expr& node, expr::Rewriter&) -> std::optional<Expr> {
    if (node == axis) return index;
    return (node.axes() & axis.axes()) == 0 ? std::optional(node) : std::nullopt;
  });
  rewrite_all(kernel, fix);
  std::erase(kernel.outer, axis);
  if (!count.as_int())
    kernel.outer.insert(kernel.outer.begin(), expr::axis(static_cast<int>(axis.payload().integer), count));
}

/// A product keeps its columns, which are what it writes in vectors.
ir::Indices fixable_axes(const Kernel& kernel) {
  if (kernel.attention) return roles_of(*kernel.attention, kernel.outer).rows;
  const std::optional<ProductAxes> product = as_matrix_product(kernel);
  return product ? product->rows : kernel.outer;
}

}  // namespace

void skip_unread(std::vector<Kernel>& kernels, const std::unordered_set<Tensor>& whole) {
  std::unordered_map<Tensor, std::vector<Expr>> reads;
  for (Kernel& kernel : std::views::reverse(kernels)) {
    const std::vector<Expr> loads =
        whole.contains(kernel.output) ? std::vector<Expr>() : std::move(reads[kernel.output]);
    for (size_t i = 0; !loads.empty() && i < kernel.output.rank(); ++i) {
      const Expr& index = loads.front()[i];
      const Expr axis = kernel.output_index[i];
      const bool is_one_slice =
          index.is_dimension() && !ir::uses_step(index) &&
          std::ranges::all_of(loads, [&](const Expr& load) { return load[i] == index; });
      if (is_one_slice && std::ranges::count(fixable_axes(kernel), axis) > 0) fix_axis(kernel, axis, index);
    }
    for (const Expr& load : loads_of(kernel)) reads[Tensor::read_by(load)].push_back(load);
  }
}

}  // namespace pumice::passes
