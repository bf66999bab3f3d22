// Turns one node after another into tensors, and knows what the names defined so far stand for.
#pragma once

#include <unordered_map>

#include "onnx/lower.hpp"
#include "onnx/node_context.hpp"
#include "onnx/segment_inputs.hpp"

namespace pumice::onnx {

/// Thrown for a node whose shapes depend on elements that the host does not have yet.
struct NeedsData : std::exception {
  NeedsData(ir::Tensor wanted, size_t key) : tensor(std::move(wanted)), request(key) {}
  ir::Tensor tensor;
  /// The key in `Scope::read_backs` under which the node expects them.
  size_t request;
};

struct LoweredNode {
  OptionalTensors outputs;
  /// Absent if there is nothing to compute.
  std::optional<Segment::Place> place;
};

class NodeLowering final : Surroundings {
 public:
  /// The segment takes the inputs, guards and checks of the nodes. All four must outlive this.
  NodeLowering(const Definitions& definitions, const Scope& scope, const LowerOptions& options,
               Segment& segment);

  /// Throws NeedsHost, NeedsData, or an error that names the node. The scope's read-backs are for the first
  /// node of a segment only.
  LoweredNode lower(const Node& node, bool is_first);
  /// Where to compute what `node` has asked for.
  Segment::Place place_for(const Node& node, const NeedsData& need);

  /// Lets later nodes read the outputs.
  void define(const Node& node, const OptionalTensors& outputs);
  [[nodiscard]] const ir::Tensor& defined(const std::string& name) const { return names_.front().at(name); }

 private:
  using Names = std::unordered_map<std::string_view, ir::Tensor>;

  std::vector<ir::Expr> elements_of(const ir::Tensor& tensor) override;
  std::vector<ir::Tensor> inline_subgraph(const Graph& graph) override;
  ir::Expr run_seed() override;
  ir::Expr turn() override;

  LoweredNode lower_node(const Node& node);
  [[nodiscard]] LoweredNode finish_node(const Node& node, const OptionalTensors& inputs,
                                        OptionalTensors outputs) const;
  std::vector<ir::Tensor> lower_subgraph(const Graph& graph);
  [[nodiscard]] Segment::Place place_for(const OptionalTensors& inputs, const OptionalTensors& outputs) const;
  OptionalTensors inputs_of(const Node& node);
  ir::Tensor value(const std::string& name);

  const Definitions& definitions_;
  const Scope& scope_;
  const LowerOptions& options_;
  ir::Graph& graph_;
  SegmentInputs inputs_;
  /// Of the scope's graph, and then of each subgraph that is being inlined.
  std::vector<Names> names_ = std::vector<Names>(1);
  bool is_first_ = true;
  /// How many tensors' elements the present node has asked for.
  size_t requests_ = 0;
  size_t data_reads_ = 0;
  int seeds_taken_ = 0;
};

}  // namespace pumice::onnx
