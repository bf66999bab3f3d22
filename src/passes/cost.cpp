#include "passes/cost.hpp"

#include <algorithm>
#include <unordered_set>

#include "expr/walk.hpp"
#include "passes/view.hpp"
#include "support/element_type.hpp"

namespace pumice::passes {
namespace {

int64_t operations_in(const Expr& value) {
  return std::ranges::count_if(expr::nodes_of(value), [](const Expr& node) {
    return is_float(node.type()) && node.op() >= expr::Op::add;
  });
}

/// The product of the extents of those `axes` whose bits are set in `used`.
Expr points_of(const ir::Indices& axes, uint64_t used = UINT64_MAX) {
  Expr count = 1;
  for (const Expr& axis : axes) {
    if ((axis.axes() & used) != 0) count = count * axis[0];
  }
  return count;
}

Expr operations_of(const Kernel& kernel) {
  // The splits share out the inner iterations, so they do not multiply them.
  const uint64_t unsplit = kernel.split ? ~kernel.split->axis.axes() : UINT64_MAX;
  Expr count = points_of(kernel.outer) * points_of(kernel.inner, axes_in(kernel.output_index)) *
               operations_in(kernel.value);
  if (kernel.prologue) count = count + operations_of(*kernel.prologue);
  if (const auto* attention = kernel.as<Attention>()) {
    const MatmulAxes axes = roles_of(*attention, kernel.outer);
    const Expr scores = points_of(axes.batch) * points_of(axes.m, unsplit) * points_of(kernel.inner);
    return count + (2 * scores * (points_of(axes.n) + points_of(attention->head_axes)));
  }
  const Expr iterations = points_of(kernel.outer, unsplit) * points_of(kernel.inner);
  // What a matmul computes from float weights alone is computed once, when the host packs them.
  if (as_matmul(kernel) &&
      std::ranges::all_of(expr::loads_in(kernel.as<Contraction>()->b), is_float_weight, &Tensor::read_by))
    return count + (iterations * (operations_in(kernel.as<Contraction>()->a) + 2));
  for (const Reduction& reduction : reductions_of(kernel))
    count = count + (iterations * (operations_in(reduction.term) + 1));
  return count;
}

/// If the kernel reads only a slice of a tensor, or some rows of a table, only as many elements count as its
/// loops reach.
Expr bits_read_by(const Kernel& kernel, const StorageMap& storage) {
  const auto* attention = kernel.as<Attention>();
  const ir::Indices axes =
      ir::joined({kernel.outer, kernel.inner, attention != nullptr ? attention->head_axes : ir::Indices()});
  std::unordered_map<Tensor, Expr> reached;
  for (const Expr& load : expr::loads_in(expressions_of(kernel))) {
    Expr& count = reached.try_emplace(Tensor::read_by(load), 0).first->second;
    count = count + points_of(axes, load.axes());
  }
  Expr bits = 0;
  if (kernel.prologue) {
    reached.erase(kernel.prologue->output);
    bits = bits_read_by(*kernel.prologue, storage);
  }
  // A matmul reads its float weights from a packed copy, which has the operand type.
  std::unordered_set<Tensor> packed;
  if (is_16_bit_float(kernel.operand_type) && as_matmul(kernel)) packed = tensors_in(operand_loads(kernel));
  std::erase_if(packed,
                [](const Tensor& tensor) { return !tensor.is_constant() || is_quantised_weight(tensor); });
  for (const auto& [tensor, count] : reached)
    bits = bits + (expr::min(count, tensor.size()) *
                   bit_size(packed.contains(tensor) ? kernel.operand_type : storage.of(tensor).type));
  return bits;
}

}  // namespace

Cost cost_of(const Kernel& kernel, const StorageMap& storage) {
  const Expr stored = points_of(ir::joined({kernel.outer, kernel.inner}), axes_in(kernel.output_index));
  return {operations_of(kernel),
          (bits_read_by(kernel, storage) + (stored * bit_size(storage.of(kernel.output).type))) / 8};
}

}  // namespace pumice::passes
