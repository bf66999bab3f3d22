#include "passes/in_place.hpp"

namespace pumice::passes {

bool is_written_in_place(const Tensor& tensor) {
  return tensor.as<ir::Scatter>() != nullptr || tensor.as<ir::Recur>() != nullptr;
}

std::vector<Kernel> kernels_in_place(const Tensor& tensor) {
  if (const auto* recur = tensor.as<ir::Recur>()) {
    const Tensor& initial = recur->states[recur->which].initial;
    const ir::Indices axes = ir::axes_of(initial.shape());
    return {elementwise_kernel(tensor, axes, ir::joined({{0}, axes}), initial(axes))};
  }
  const auto& [reducer, positions, updates] = *tensor.as<ir::Scatter>();
  const ir::Indices all = ir::axes_of(tensor.shape());
  const ir::Indices each = ir::axes_of(updates.shape());
  Kernel update =
      elementwise_kernel(tensor, each, {expr::cast(expr::kIndex, positions(each))}, updates(each));
  update.body = Scatter{reducer};
  return {elementwise_kernel(tensor, all, all, ir::identity_of(reducer, tensor.type())), update};
}

}  // namespace pumice::passes
