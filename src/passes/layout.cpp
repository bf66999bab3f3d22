#include "passes/layout.hpp"

#include <algorithm>
#include <ranges>

#include "expr/walk.hpp"

namespace pumice::passes {
namespace {

/// A constant can be laid out to suit its reader, unless it is a table that data picks rows from.
bool may_rearrange(const Expr& load) {
  return Tensor::read_by(load).as<ir::Constant>() != nullptr &&
         std::ranges::none_of(load.operands(), &Expr::uses_data);
}

/// Loads of tensors whose layout is settled, the largest first.
std::vector<Expr> guiding_loads(const Kernel& kernel) {
  std::vector<Expr> loads = loads_of(kernel);
  std::erase_if(loads, may_rearrange);
  std::ranges::stable_sort(loads, std::greater(), [](const Expr& load) {
    return expr::example_value(Tensor::read_by(load).size());
  });
  return loads;
}

std::optional<Expr> vector_axis_of(const Kernel& kernel, const StorageMap& storage) {
  if (kernel.accumulates) return std::nullopt;
  if (const auto product = as_matrix_product(kernel)) return product->columns.back();
  ir::Indices candidates(kernel.outer.rbegin(), kernel.outer.rend());
  // A short inner axis, such as a window's, would leave lanes idle.
  if (!kernel.inner.empty() && kernel.inner.back()[0].bounds().high >= 8) {
    candidates.insert(candidates.begin(), kernel.inner.back());
  }
  for (const Expr& load : guiding_loads(kernel)) {
    for (const Expr& axis : candidates) {
      if (storage.is_contiguous(load, axis)) return axis;
    }
  }
  return candidates.empty() ? std::nullopt : std::optional(candidates.front());
}

/// Moves to the end whichever axis of the tensor makes `access` contiguous along `axis`, if one does.
void lay_out_along(const Expr& access, const Expr& axis, StorageMap& storage) {
  const Tensor tensor = Tensor::read_by(access);
  const Storage before = storage.of(tensor);
  for (size_t candidate = tensor.rank(); candidate-- > 0;) {
    if ((access[candidate].axes() & axis.axes()) == 0) continue;
    storage.set(tensor, {.type = before.type, .innermost = candidate});
    if (storage.is_contiguous(access, axis)) return;
  }
  storage.set(tensor, before);
}

}  // namespace

void choose_layouts(std::vector<Kernel>& kernels, const std::unordered_set<Tensor>& results,
                    StorageMap& storage) {
  std::unordered_set<Tensor> already_read = results;
  for (Kernel& kernel : kernels) {
    kernel.vector_axis = vector_axis_of(kernel, storage);
    if (!kernel.vector_axis) continue;
    const Expr& axis = *kernel.vector_axis;
    if (!results.contains(kernel.output)) lay_out_along(kernel.output(kernel.output_index), axis, storage);
    if (as_matrix_product(kernel)) continue;  // It packs its own weights.
    for (const Expr& load : loads_of(kernel)) {
      const bool is_unsettled = already_read.insert(Tensor::read_by(load)).second && may_rearrange(load);
      if (is_unsettled && !storage.is_contiguous(load, axis)) lay_out_along(load, axis, storage);
    }
  }
}

}  // namespace pumice::passes
