// All that an operator's `run_on_host` function sees of its node.
#pragma once

#include <functional>

#include "onnx/node_view.hpp"
#include "support/object_cache.hpp"

namespace pumice::onnx {

class NodeContext;
using OptionalValues = std::vector<std::optional<Value>>;

/// What host operators have worked out from their attributes, by node. Safe to use from several threads.
using PreparedNodes = ObjectCache<const Node*, std::shared_ptr<const void>>;

class HostContext : public NodeView {
 public:
  using RunSubgraph = std::function<std::vector<Value>(const Graph&, std::vector<Value> inputs)>;

  HostContext(const NodeView& view, OptionalValues inputs, PreparedNodes& prepared, RunSubgraph run_subgraph);

  /// `T(node)`, made once for all runs. It may depend on the node's attributes alone, and a node may have
  /// only one such type.
  template <class T>
  [[nodiscard]] const T& prepared() const {
    const NodeView& view = *this;
    return *static_cast<const T*>(
        prepared_.get(&node(), [&] { return std::make_shared<const T>(view); })->get());
  }

  /// Its bytes may be unaligned.
  [[nodiscard]] const Value& input(size_t position) const;
  /// Those that are given.
  [[nodiscard]] std::vector<Value> inputs() const;

  /// The subgraph's own nodes run on the device, as any others do.
  std::vector<Value> run_subgraph(const Graph& graph, std::vector<Value> inputs) const {
    return run_subgraph_(graph, std::move(inputs));
  }

  [[nodiscard]] const OptionalValues& outputs() const { return outputs_; }
  /// An output that the node does not have is dropped.
  void set_output(Value value, size_t position = 0);

 private:
  OptionalValues inputs_;
  OptionalValues outputs_;
  PreparedNodes& prepared_;
  RunSubgraph run_subgraph_;
};

/// Sets the outputs by evaluating a lowering. It sees strings as int64 numbers in the same order, with 0 for
/// the empty one.
void evaluate_on_host(HostContext& node, const std::function<void(NodeContext&)>& lower);

}  // namespace pumice::onnx
