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

Expr points_of(const ir::Indices& axes, uint64_t used = UINT64_MAX) {
  Expr count = 1;
  for (const Expr& axis : axes) {
    if ((axis.axes() & used) != 0) count = count * axis[0];
  }
  return count;
}

Expr operations_of(const Kernel& kernel) {
  const Expr outer = points_of(kernel.outer);
  const Expr steps = outer * points_of(kernel.inner);
  Expr count = outer * points_of(kernel.inner, axes_in(kernel.output_index)) * operations_in(kernel.value);
  if (const auto& attention = kernel.attention) {
    const ProductAxes axes = roles_of(*attention, kernel.outer);
    const Expr scores =
        points_of(axes.batch) * points_of(axes.rows) * points_of(kernel.inner) / attention->parts;
    return count + (2 * scores * (points_of(axes.columns) + points_of(attention->depth)));
  }
  for (const Stage& stage : kernel.stages) count = count + (steps * (operations_in(stage.body) + 1));
  return count;
}

/// Of a table or a slice, only the part that the loops can reach.
Expr bytes_of(const Kernel& kernel, const StorageMap& storage) {
  const ir::Indices axes =
      ir::joined({kernel.outer, kernel.inner, kernel.attention ? kernel.attention->depth : ir::Indices()});
  std::unordered_map<Tensor, Expr> reached;
  for (const Expr& load : loads_of(kernel)) {
    Expr& count = reached.try_emplace(Tensor::read_by(load), 0).first->second;
    count = count + points_of(axes, load.axes());
  }
  Expr bits = points_of(axes, axes_in(kernel.output_index)) * bit_size(storage.of(kernel.output).type);
  std::unordered_set<Tensor> halved;
  if (kernel.multiplies_halves && as_matrix_product(kernel)) {
    for (const Expr& load : multiplied_loads(kernel)) {
      const Tensor factor = Tensor::read_by(load);
      if (factor.is_constant() && !holds_codes(factor)) halved.insert(factor);
    }
  }
  for (const auto& [tensor, count] : reached)
    bits = bits + (expr::min(count, tensor.size()) *
                   (halved.contains(tensor) ? 16 : bit_size(storage.of(tensor).type)));
  return bits / 8;
}

}  // namespace

Cost cost_of(const Kernel& kernel, const StorageMap& storage) {
  return {operations_of(kernel), bytes_of(kernel, storage)};
}

}  // namespace pumice::passes
