// Moves a run's operands between the host and the device, when they are needed on the other side.
#pragma once

#include "onnx/host_context.hpp"
#include "onnx/scope.hpp"
#include "runtime/run_log.hpp"
#include "runtime/tensor_pool.hpp"
#include "support/cancellation.hpp"

namespace pumice::runtime {

/// A lowering may take the elements of a smaller tensor for a shape, which needs them on the host. And such a
/// tensor crosses the bus in no more time than the submission takes.
bool is_worth_keeping_on_device(const std::vector<int64_t>& shape);

class Transfers final : public onnx::DeviceAccess {
 public:
  /// `pool` is null for the reference evaluator, whose operands are never on a device. All three must outlive
  /// this object.
  Transfers(TensorPool* pool, RunLog& log, const IsCancelled& is_cancelled)
      : pool_(pool), log_(log), is_cancelled_(is_cancelled) {}

  /// The result may share memory with a feed or the model. A float16 value that is held as float32 stays so.
  Value value_of(const onnx::Operand& operand) override;
  /// Like that, but for any value of the scope, and in the type that the model gives it.
  Value value_of(const onnx::Scope& scope, const std::string& name);
  /// Like that, but in memory that nothing else refers to.
  Value new_value_of(const onnx::Scope& scope, const std::string& name);
  /// The operand to give to a host operator, or to return from a subgraph. Whatever is on the device stays
  /// there.
  onnx::Operand to_hand_over(const onnx::Scope& scope, const std::string& name);

  /// The tensor from which a segment should read this operand, or nothing if the operand is better passed
  /// through staging memory.
  std::optional<DeviceTensor> for_segment(const onnx::Operand& operand, bool is_in_subgraph);
  DeviceTensor upload(const Value& value, Lifetime lifetime);
  /// Writes the value to the start of `to`.
  void upload(const Value& value, const DeviceTensor& to);

  DeviceTensor allocate(ElementType type, const std::vector<int64_t>& shape) override;
  DeviceTensor reshaped(const DeviceTensor& tensor, std::vector<int64_t> shape) override;
  void copy(const onnx::Operand& from, onnx::StridedRows source, const DeviceTensor& to,
            onnx::StridedRows target, int64_t rows, int64_t length) override;

  [[nodiscard]] TensorPool& pool() const { return *pool_; }

 private:
  Value download(const DeviceTensor& tensor);
  DeviceTensor dense(const DeviceTensor& tensor);

  TensorPool* pool_;
  RunLog& log_;
  const IsCancelled& is_cancelled_;
};

}  // namespace pumice::runtime
