#include "passes/unread.hpp"

#include <algorithm>
#include <ranges>

#include "expr/walk.hpp"

namespace pumice::passes {
namespace {

/// Makes the kernel compute only the elements at which its outer `axis` equals `index`.
void fix_axis(Kernel& kernel, const Expr& axis, const Expr& index) {
  // The index may be out of range, if the reader pads or a dynamic size is 0. The kernel must then write
  // nothing, so the loop runs `count` times: once or not at all.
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

/// A matmul or attention can lose rows, but keeps its columns, since its templates store vectors along them.
ir::Indices fixable_axes(const Kernel& kernel) {
  if (const auto* attention = kernel.as<Attention>()) return roles_of(*attention, kernel.outer).m;
  const std::optional<MatmulAxes> matmul = as_matmul(kernel);
  return matmul ? matmul->m : kernel.outer;
}

}  // namespace

void skip_unread(KernelGraph& graph) {
  std::unordered_map<Tensor, std::vector<Expr>> reads;
  for (Kernel& kernel : std::views::reverse(graph.kernels)) {
    const std::vector<Expr> loads =
        graph.pinned.contains(kernel.output) ? std::vector<Expr>() : std::move(reads[kernel.output]);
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
