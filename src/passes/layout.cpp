#include "passes/layout.hpp"

#include <algorithm>
#include <ranges>

#include "expr/walk.hpp"
#include "passes/view.hpp"
#include "passes/winograd.hpp"

namespace pumice::passes {
namespace {

/// A constant can be laid out to suit its reader. An embedding table cannot, since data picks its rows.
bool may_rearrange(const Expr& load) {
  return Tensor::read_by(load).as<ir::Constant>() != nullptr &&
         std::ranges::none_of(load.operands(), &Expr::uses_data);
}

/// The kernel's loads from tensors whose layout is already fixed, with the largest tensor first.
std::vector<Expr> loads_with_fixed_layout(const Kernel& kernel) {
  std::vector<Expr> loads = loads_of(kernel);
  std::erase_if(loads, may_rearrange);
  std::ranges::stable_sort(loads, std::greater(), [](const Expr& load) {
    return expr::example_value(Tensor::read_by(load).size());
  });
  return loads;
}

using TensorAxes = std::unordered_map<Tensor, size_t>;

/// For each image that a convolution reads, the position of its channel axis.
TensorAxes channels_of_images(const std::vector<Kernel>& kernels) {
  TensorAxes channels;
  for (const Kernel& kernel : kernels) {
    if (kernel.inner.size() < 2 || !as_matmul(kernel)) continue;
    for (const Expr& load : expr::loads_in(kernel.as<Contraction>()->a)) {
      const auto found = std::ranges::find(load.operands(), kernel.inner.back());
      if (found != load.operands().end())
        channels.emplace(Tensor::read_by(load), found - load.operands().begin());
    }
  }
  return channels;
}

/// The axes of K may be summed in any order. This moves a long one along which A is contiguous to the end, so
/// that A is loaded in whole vectors.
void order_k_axes(Kernel& matmul, const StorageMap& storage) {
  const auto reads_along = [&](const Expr& axis) {
    return storage.reads_along(matmul.as<Contraction>()->a, axis);
  };
  if (reads_along(matmul.inner.back())) return;
  std::ranges::stable_partition(
      matmul.inner, [&](const Expr& axis) { return axis[0].bounds().high < 8 || !reads_along(axis); });
}

std::optional<Expr> vector_axis_of(const Kernel& kernel, const StorageMap& storage,
                                   const TensorAxes& channels) {
  if (kernel.as<Scatter>() != nullptr) return std::nullopt;
  if (const auto* attention = kernel.as<Attention>()) return roles_of(*attention, kernel.outer).n.back();
  if (const auto matmul = as_matmul(kernel)) return matmul->n.back();
  if (const auto wanted = channels.find(kernel.output); wanted != channels.end()) {
    const Expr& index = kernel.output_index[wanted->second];
    if (std::ranges::count(kernel.outer, index) > 0) return index;
  }
  return vector_axis_by_loads(kernel, storage);
}

/// If making some axis of the accessed tensor innermost makes `access` contiguous along the kernel's `axis`,
/// does so.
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

std::optional<Expr> vector_axis_by_loads(const Kernel& kernel, const StorageMap& storage) {
  ir::Indices candidates(kernel.outer.rbegin(), kernel.outer.rend());
  // A short inner axis, such as a window's, would leave most components of a vector unused.
  if (!kernel.inner.empty() && kernel.inner.back()[0].bounds().high >= 8) {
    candidates.insert(candidates.begin(), kernel.inner.back());
  }
  for (const Expr& load : loads_with_fixed_layout(kernel)) {
    for (const Expr& axis : candidates) {
      if (storage.is_contiguous(load, axis)) return axis;
    }
  }
  return candidates.empty() ? std::nullopt : std::optional(candidates.front());
}

void choose_layouts(KernelGraph& graph) {
  StorageMap& storage = graph.storage;
  std::unordered_set<Tensor> already_read = graph.pinned;
  TensorAxes channels = channels_of_images(graph.kernels);
  channels.merge(channels_of_winograd_inputs(graph.kernels, graph.winograd_products));
  for (const Tensor& tensor : graph.pinned) channels.erase(tensor);
  for (Kernel& kernel : graph.kernels) {
    kernel.vector_axis = vector_axis_of(kernel, storage, channels);
    if (!kernel.vector_axis) continue;
    const Expr& axis = *kernel.vector_axis;
    if (!graph.pinned.contains(kernel.output))
      lay_out_along(kernel.output(kernel.output_index), axis, storage);
    const bool is_matmul = as_matmul(kernel).has_value();
    if (is_matmul) order_k_axes(kernel, storage);
    // The scheduler packs a matmul's float weights into a new tensor, so their layout here does not matter.
    // Quantised weights are read as they are, along K.
    const Expr& along = is_matmul ? kernel.inner.back() : axis;
    for (const Expr& load : is_matmul ? operand_loads(kernel) : loads_of(kernel)) {
      if (is_matmul && !is_quantised_weight(Tensor::read_by(load))) continue;
      const bool is_undecided = already_read.insert(Tensor::read_by(load)).second && may_rearrange(load);
      if (is_undecided && !storage.is_contiguous(load, along)) lay_out_along(load, along, storage);
    }
  }
}

}  // namespace pumice::passes
