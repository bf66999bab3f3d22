// The interface through which an operator's `run_on_host` function reads its inputs and sets its outputs.
#pragma once

#include <functional>

#include "onnx/node_view.hpp"
#include "support/object_cache.hpp"

namespace pumice::onnx {

class NodeContext;
using OptionalValues = std::vector<std::optional<Value>>;

/// For each node that runs on the host, a cache of the data that it derives from its attributes, such as a
/// lookup table. Safe to use from several threads.
using PreparedNodes = ObjectCache<const Node*, std::shared_ptr<const void>>;

class HostContext : public NodeView {
 public:
  using RunSubgraph = std::function<std::vector<Value>(const Graph&, std::vector<Value> inputs)>;

  HostContext(const NodeView& view, OptionalValues inputs, PreparedNodes& prepared, RunSubgraph run_subgraph);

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

  /// Runs a subgraph, such as a loop's body. Its nodes run on the device, like those of the main graph.
  std::vector<Value> run_subgraph(const Graph& graph, std::vector<Value> inputs) const {
    return run_subgraph_(graph, std::move(inputs));
  }

  [[nodiscard]] const OptionalValues& outputs() const { return outputs_; }
  /// Sets an output. Does nothing if the node has no output at `position`.
  void set_output(Value value, size_t position = 0);

 private:
  OptionalValues inputs_;
  OptionalValues outputs_;
  PreparedNodes& prepared_;
  RunSubgraph run_subgraph_;
};

/// Runs a node on the host, by calling its `lower` function and computing the resulting tensors with the
/// reference evaluator. `lower` sees each string as an int64 that sorts as the string does, with 0 for the
/// empty string, and string outputs are converted back.
void evaluate_on_host(HostContext& node, const std::function<void(NodeContext&)>& lower);

}  // namespace pumice::onnx
