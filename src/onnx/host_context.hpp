// The interface through which an operator's `run_on_host` function reads its inputs and sets its outputs.
#pragma once

#include <functional>

#include "onnx/node_view.hpp"
#include "onnx/operand.hpp"
#include "support/object_cache.hpp"

namespace pumice::onnx {

class NodeContext;
using OptionalValues = std::vector<std::optional<Value>>;
using OptionalOperands = std::vector<std::optional<Operand>>;

/// For each node that runs on the host, a cache of the data that it derives from its attributes, such as a
/// lookup table. Safe to use from several threads.
using PreparedNodes = ObjectCache<const Node*, std::shared_ptr<const void>>;

/// Where one end of a strided copy lies in a row-major tensor. Both numbers count elements.
struct StridedRows {
  int64_t first;
  int64_t stride;
};

/// How an operator on the host reads, makes and moves tensors that are on the device.
class DeviceAccess {
 public:
  virtual ~DeviceAccess() = default;
  /// Downloads the operand, unless it is on the host.
  virtual Value value_of(const Operand& operand) = 0;
  /// Its elements are undefined until `copy` has written them. It must not outlive the run.
  virtual DeviceTensor allocate(ElementType type, const std::vector<int64_t>& shape) = 0;
  /// The first elements of `tensor` in another shape. Usually the two share their memory.
  virtual DeviceTensor reshaped(const DeviceTensor& tensor, std::vector<int64_t> shape) = 0;
  /// Copies `rows` runs of `length` elements, which must have at least 8 bits. It does not wait.
  virtual void copy(const Operand& from, StridedRows source, const DeviceTensor& to, StridedRows target,
                    int64_t rows, int64_t length) = 0;
};

class HostContext : public NodeView {
 public:
  using RunSubgraph = std::function<Operands(const Graph&, Operands inputs, size_t carried)>;

  HostContext(const NodeView& view, OptionalOperands inputs, PreparedNodes& prepared, DeviceAccess& device,
              RunSubgraph run_subgraph);

  /// Returns an object of type T that is constructed from the node on first use, and cached for all later
  /// runs. T may depend only on the node's attributes, and each node may use only one type T.
  template <class T>
  [[nodiscard]] const T& prepared() const {
    const NodeView& view = *this;
    return *static_cast<const T*>(
        prepared_.get(&node(), [&] { return std::make_shared<const T>(view); })->get());
  }

  /// The input at `position`. Its bytes may be unaligned.
  [[nodiscard]] const Value& input(size_t position) const;
  /// All the inputs that the node has, without the optional inputs that it leaves out.
  [[nodiscard]] std::vector<Value> inputs() const;

  /// The input at `position`, which stays on the device if it is there. Its content is no IR definition.
  [[nodiscard]] const Operand& operand(size_t position) const;
  [[nodiscard]] DeviceAccess& device() const { return device_; }

  /// Runs a subgraph, such as a loop's body. Its nodes run on the device, like those of the main graph. The
  /// first `carried` outputs will be inputs of the next iteration, so one that continues its input may grow
  /// in place.
  Operands run_subgraph(const Graph& graph, Operands inputs, size_t carried) const {
    return run_subgraph_(graph, std::move(inputs), carried);
  }

  [[nodiscard]] const OptionalOperands& outputs() const { return outputs_; }
  /// Both set an output, and do nothing if the node has no output at `position`.
  void set_output(Value value, size_t position = 0) { set_operand({std::move(value)}, position); }
  void set_operand(Operand operand, size_t position = 0);

 private:
  OptionalOperands inputs_;
  /// The inputs that `input` has returned.
  mutable OptionalValues values_;
  OptionalOperands outputs_;
  PreparedNodes& prepared_;
  DeviceAccess& device_;
  RunSubgraph run_subgraph_;
};

/// Runs a node on the host, by calling its `lower` function and computing the resulting tensors with the
/// reference evaluator. `lower` sees each string as an int64 that sorts as the string does, with 0 for the
/// empty string, and string outputs are converted back.
void evaluate_on_host(HostContext& node, const std::function<void(NodeContext&)>& lower);

}  // namespace pumice::onnx
