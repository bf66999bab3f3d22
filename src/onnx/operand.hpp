// A value of a graph while the graph runs, wherever it lies.
#pragma once

#include <variant>

#include "ir/tensor.hpp"
#include "support/device_tensor.hpp"

namespace pumice::onnx {

struct Operand;

/// A sequence of tensors, of which at least one is on the device. Any other sequence is a Value.
struct DeviceSequence {
  ElementType type;
  /// A loop that inserts an item in each iteration copies this list each time, so its entries are small.
  std::vector<std::shared_ptr<const Operand>> items;
};

struct Operand {
  /// Copies that the runtime has made on the other side of the bus. An operand never changes, so they serve
  /// all later readers. One thread uses them at a time.
  struct Copies {
    std::optional<Value> on_host;
    std::optional<DeviceTensor> on_device;
    /// Whether a segment has taken the host's value through staging memory, which is quickest for one use.
    bool was_staged = false;
  };

  /// An ir::Tensor is a constant that exists only as a definition.
  std::variant<Value, DeviceTensor, std::shared_ptr<const DeviceSequence>, ir::Tensor> content;
  /// Bit n is set if the size of axis n is expected to differ in other runs.
  uint64_t dynamic_axes = 0;
  /// True if the value's type in the model is float16 but `content` holds float32. Intermediate float16
  /// values pass from one segment to the next as float32, so that they cannot overflow on the way.
  bool is_float16_as_float32 = false;
  /// Made when it is first needed. Copies of the operand share it from then on.
  mutable std::shared_ptr<Copies> copies{};

  // Each of these three is null if the content is of another kind.
  [[nodiscard]] const Value* on_host() const { return std::get_if<Value>(&content); }
  [[nodiscard]] const DeviceTensor* on_device() const { return std::get_if<DeviceTensor>(&content); }
  [[nodiscard]] const DeviceSequence* device_sequence() const;

  // These three are not for a definition.
  [[nodiscard]] ValueKind kind() const;
  [[nodiscard]] ElementType type() const;
  /// Empty for all but a tensor.
  [[nodiscard]] std::vector<int64_t> shape() const;
};

using Operands = std::vector<Operand>;

}  // namespace pumice::onnx
