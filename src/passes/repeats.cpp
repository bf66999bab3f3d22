#include "passes/repeats.hpp"

#include "expr/walk.hpp"

namespace pumice::passes {
namespace {

/// For each tensor, bit i is set if only the first slice along its axis i is computed.
using Repeats = std::unordered_map<Tensor, uint64_t>;

void read_first_slices(Kernel& kernel, const Repeats& repeats) {
  expr::Rewriter redirect([&](const Expr& node, expr::Rewriter& again) -> std::optional<Expr> {
    if (!node.uses_data()) return node;
    const auto found = node.op() == expr::Op::load ? repeats.find(Tensor::read_by(node)) : repeats.end();
    if (found == repeats.end()) return std::nullopt;
    ir::Indices at = again(node.operands());
    for (size_t i = 0; i < at.size(); ++i) {
      if ((found->second >> i & 1U) != 0) at[i] = 0;
    }
    return found->first(at);
  });
  rewrite_all(kernel, redirect);
}

/// Shrinks each loop that the kernel's value does not depend on to at most one iteration. Returns those axes
/// as bits.
uint64_t write_first_slice(Kernel& kernel) {
  const uint64_t unused = axes_in(kernel.outer) & ~kernel.value.axes();
  for (size_t i = 0; i < kernel.output_index.size(); ++i) {
    Expr& index = kernel.output_index[i];
    if ((index.axes() & unused) != 0) index = expr::axis(static_cast<int>(i), expr::min(index[0], 1));
  }
  kernel.outer = without_unit_axes(kernel.output_index);
  return unused;
}

}  // namespace

void skip_repeats(KernelGraph& graph) {
  // A matmul's axes get their roles from which operand depends on them, so its operands must keep all their
  // indices.
  std::unordered_set<Tensor> needed_whole = graph.pinned;
  for (const Kernel& kernel : graph.kernels) needed_whole.merge(tensors_in(operand_loads(kernel)));
  Repeats repeats;
  for (Kernel& kernel : graph.kernels) {
    if (!repeats.empty()) read_first_slices(kernel, repeats);
    const bool is_map = is_elementwise(kernel) && kernel.output_index == ir::axes_of(kernel.output.shape());
    if (!is_map || needed_whole.contains(kernel.output)) continue;
    if (const uint64_t axes = write_first_slice(kernel)) repeats.emplace(kernel.output, axes);
  }
}

}  // namespace pumice::passes
