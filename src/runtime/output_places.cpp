#include "runtime/output_places.hpp"

#include "runtime/device_values.hpp"
#include "support/fail.hpp"

namespace pumice::runtime {

bool OutputPlaces::has_place(const std::string& output) const {
  return keeping_.outputs.contains(output) || binds_output(bindings_, output);
}

DeviceTensor OutputPlaces::place(const std::string& output, ElementType type,
                                 const std::vector<int64_t>& shape) {
  TensorPool& pool = transfers_.pool();
  if (keeping_.outputs.contains(output))
    return placed_.insert_or_assign(output, pool.allocate(type, shape, Lifetime::unlimited)).first->second;
  if (const auto placed = placed_.find(output); placed != placed_.end()) return placed->second;
  if (const auto bound = bindings_.outputs.find(output); bound != bindings_.outputs.end()) {
    const DeviceValue& value = bound->second;
    if (value.type != type || value.shape != shape) {
      fail<ArgumentError>("the output {} is bound as {} of shape {}, but is {} of shape {}; bind it as that",
                          quote(output), value.type, value.shape, type, shape);
    }
    return placed_[output] = borrowed(pool.device(), value);
  }
  placed_[output] =
      borrowed(pool.device(), {type, shape, bindings_.allocated_outputs.at(output)(type, shape)});
  DeviceBindings so_far{bindings_.inputs, bindings_.outputs};
  for (const auto& [name, tensor] : placed_) {
    if (binds_output(bindings_, name)) so_far.outputs.emplace(name, as_device_value(tensor));
  }
  check_ranges(so_far, pool.device().capabilities().limits.binding_alignment);
  return placed_[output];
}

std::optional<vk::Submission> OutputPlaces::finish(const onnx::Scope& scope) {
  bool has_copied_bound_output = false;
  for (const onnx::Declaration& output : scope.graph().outputs) {
    const std::string& name = output.info.name;
    if (!has_place(name) || placed_.contains(name)) continue;
    const bool is_kept = keeping_.outputs.contains(name);
    if (is_kept && keeping_.values.contains(name)) continue;  // The model returns one of its inputs.
    if (!scope.is_numeric(name)) {
      if (is_kept) continue;
      fail<ArgumentError>("the output {} is not a tensor of numbers; leave it unbound", quote(name));
    }
    const onnx::Operand operand = transfers_.to_hand_over(scope, name);
    const DeviceTensor target = place(name, operand.type(), operand.shape());
    if (operand.on_device() != nullptr) {
      copy_elements(*operand.on_device(), target);
    } else {
      transfers_.upload(*operand.on_host(), target);
    }
    has_copied_bound_output |= !is_kept;
  }
  for (auto& [name, tensor] : placed_) {
    if (keeping_.outputs.contains(name)) keeping_.values.insert_or_assign(name, std::move(tensor));
  }
  placed_.clear();
  return has_copied_bound_output ? std::optional(transfers_.pool().device().stream().flush()) : std::nullopt;
}

}  // namespace pumice::runtime
