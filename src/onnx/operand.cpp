#include "onnx/operand.hpp"

namespace pumice::onnx {

const DeviceSequence* Operand::device_sequence() const {
  const auto* sequence = std::get_if<std::shared_ptr<const DeviceSequence>>(&content);
  return sequence != nullptr ? sequence->get() : nullptr;
}

ValueKind Operand::kind() const {
  if (on_host() != nullptr) return on_host()->kind();
  return device_sequence() != nullptr ? ValueKind::sequence : ValueKind::tensor;
}

ElementType Operand::type() const {
  if (on_host() != nullptr) return on_host()->type();
  return device_sequence() != nullptr ? device_sequence()->type : std::get<DeviceTensor>(content).type;
}

std::vector<int64_t> Operand::shape() const {
  if (on_host() != nullptr) return on_host()->shape();
  return on_device() != nullptr ? on_device()->shape : std::vector<int64_t>();
}

}  // namespace pumice::onnx
