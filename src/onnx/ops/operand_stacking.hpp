// Joins and splits operands as stacking.hpp does values, but leaves large tensors on the device.
//
// The device does that with one copy command for each contiguous run of elements. If the runs are very short,
// as along a last axis, a way through the host is quicker, and is taken instead.
#pragma once

#include "onnx/host_context.hpp"

namespace pumice::onnx::ops {

Operand concatenate(DeviceAccess& device, const Operands& items, size_t axis);
Operand stack(DeviceAccess& device, const Operands& items, size_t axis);
Operands split(DeviceAccess& device, const Operand& tensor, size_t axis, const std::vector<int64_t>& lengths);
Operands unstack(DeviceAccess& device, const Operand& tensor, size_t axis);

using SequenceItems = std::vector<std::shared_ptr<const Operand>>;
/// Throws ArgumentError unless all the items have this type, and are either all tensors or all maps.
Operand sequence_of(ElementType type, SequenceItems items);
Operand sequence_of(ElementType type, const Operands& items);
SequenceItems items_of(const Operand& sequence);

/// Stacks the values that a loop's scan output has in its iterations. Values on the device are copied into
/// one tensor whose capacity doubles. Each iteration can then write to the same buffer, and replay one
/// recording.
class ScanOutput {
 public:
  explicit ScanOutput(DeviceAccess& device) : device_(&device) {}

  [[nodiscard]] bool is_empty() const { return count_ == 0; }
  void append(const Operand& item);
  /// There must be at least one item. `axis` may count from the end.
  [[nodiscard]] Operand stacked(int64_t axis, bool is_reversed) const;

 private:
  DeviceAccess* device_;
  int64_t count_ = 0;
  /// The items are in one of these two, depending on where the first one was.
  std::vector<Value> on_host_;
  std::optional<DeviceTensor> on_device_;
};

}  // namespace pumice::onnx::ops
