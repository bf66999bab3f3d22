#include "passes/layout.hpp"

#include <algorithm>
#include <ranges>

#include "expr/walk.hpp"
#include "passes/view.hpp"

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

using TensorAxes = std::unordered_map<Tensor, size_t>;

/// For the images that convolutions read, their axis of channels.
TensorAxes channels_of_images(const std::vector<Kernel>& kernels) {
  TensorAxes channels;
  for (const Kernel& kernel : kernels) {
    if (!kernel.factors || kernel.inner.size() < 2 || !as_matrix_product(kernel)) continue;
    for (const Expr& load : expr::loads_in(kernel.factors->left)) {
      const auto found = std::ranges::find(load.operands(), kernel.inner.back());
      if (found != load.operands().end())
        channels.emplace(Tensor::read_by(load), found - load.operands().begin());
    }
  }
  return channels;
}

/// The order of a sum is free, so a long axis along which the left factor lies goes last.
void order_depth(Kernel& product, const StorageMap& storage) {
  const auto reads_along = [&](const Expr& axis) {
    return storage.reads_along(product.factors.value().left, axis);
  };
  if (reads_along(product.inner.back())) return;
  std::ranges::stable_partition(
      product.inner, [&](const Expr& axis) { return axis[0].bounds().high < 8 || !reads_along(axis); });
}

std::optional<Expr> vector_axis_of(const Kernel& kernel, const StorageMap& storage,
                                   const TensorAxes& channels) {
  if (kernel.accumulates) return std::nullopt;
  if (kernel.attention) return roles_of(*kernel.attention, kernel.outer).columns.back();
  if (const auto product = as_matrix_product(kernel)) return product->columns.back();
  if (const auto wanted = channels.find(kernel.output); wanted != channels.end()) {
    const Expr& index = kernel.output_index[wanted->second];
    if (std::ranges::count(kernel.outer, index) > 0) return index;
  }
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
  TensorAxes channels = channels_of_images(kernels);
  for (const Tensor& result : results) channels.erase(result);
  for (Kernel& kernel : kernels) {
    kernel.vector_axis = vector_axis_of(kernel, storage, channels);
    if (!kernel.vector_axis) continue;
    const Expr& axis = *kernel.vector_axis;
    if (!results.contains(kernel.output)) lay_out_along(kernel.output(kernel.output_index), axis, storage);
    const bool is_product = as_matrix_product(kernel).has_value();
    if (is_product) order_depth(kernel, storage);
    // A product packs its own weights, but reads codes where they lie.
    const Expr& along = is_product ? kernel.inner.back() : axis;
    for (const Expr& load : is_product ? multiplied_loads(kernel) : loads_of(kernel)) {
      if (is_product && !holds_codes(Tensor::read_by(load))) continue;
      const bool is_unsettled = already_read.insert(Tensor::read_by(load)).second && may_rearrange(load);
      if (is_unsettled && !storage.is_contiguous(load, along)) lay_out_along(load, along, storage);
    }
  }
}

}  // namespace pumice::passes
