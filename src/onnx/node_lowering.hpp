// Lowers nodes to IR tensors one after another, and keeps track of the tensor that each value's name stands
// for.
#pragma once

#include <unordered_map>

#include "onnx/lower.hpp"
#include "onnx/node_context.hpp"
#include "onnx/segment_inputs.hpp"

namespace pumice::onnx {

/// Thrown when a node's shapes depend on the elements of a tensor that must first be computed and read back
/// to the host.
struct NeedsData : std::exception {
  NeedsData(std::vector<ir::Tensor> wanted, size_t key) : tensors(std::move(wanted)), request(key) {}
  /// The tensor to read back, and then those to keep.
  std::vector<ir::Tensor> tensors;
  /// The key in `Scope::read_backs` under which the node will look for them.
  size_t request;
};

struct LoweredNode {
  OptionalTensors outputs;
  /// Where the node runs. Absent if all its outputs are constants, so that a run has nothing to compute.
  std::optional<Segment::Place> place;
};

class NodeLowering final : Surroundings {
 public:
  /// The inputs, guards and checks of the lowered nodes are added to `segment`. All four arguments must
  /// outlive this object.
  NodeLowering(const Definitions& definitions, const Scope& scope, const LowerOptions& options,
               Segment& segment);

  /// Lowers one node. Throws NeedsHost, NeedsData, or an error that names the node. `is_first` says whether
  /// the node is the first of its segment; only that node may use the values in `Scope::read_backs`.
  LoweredNode lower(const Node& node, bool is_first);
  /// Decides where to compute the tensor whose elements `node` has asked for: on the device or in the
  /// evaluator.
  Segment::Place place_for(const Node& node, const NeedsData& need);

  /// Binds the names of the node's outputs to these tensors, so that later nodes can read them.
  void define(const Node& node, const OptionalTensors& outputs);
  [[nodiscard]] const ir::Tensor& defined(const std::string& name) const { return names_.front().at(name); }
  [[nodiscard]] bool has_symbols() const { return inputs_.has_symbols(); }

 private:
  using Names = std::unordered_map<std::string_view, ir::Tensor>;

  std::vector<ir::Expr> elements_of(const ir::Tensor& tensor, std::span<ir::Tensor* const> kept) override;
  std::vector<ir::Tensor> inline_subgraph(const Graph& graph, std::span<const ir::Tensor> inputs) override;
  ir::Recurrence lower_loop(const std::vector<ir::Tensor>& initial, const ir::Expr& iterations,
                            const ir::StepFunction& iterate) override;
  ir::Expr run_seed() override;
  ir::Expr iteration() override;

  LoweredNode lower_node(const Node& node);
  [[nodiscard]] LoweredNode finish_node(const Node& node, const OptionalTensors& inputs,
                                        OptionalTensors outputs) const;
  std::vector<ir::Tensor> lower_subgraph(const Graph& graph);
  [[nodiscard]] Segment::Place place_for(const OptionalTensors& inputs, const OptionalTensors& outputs) const;
  OptionalTensors inputs_of(const Node& node);
  ir::Tensor value(const std::string& name);
  /// Where a node's guards, checks and wide tensors go.
  ir::Graph& collecting() { return loop_body_ ? *loop_body_ : graph_; }
  /// Adds to the segment the guards that the loop's body has collected. Returns whether they hold in all
  /// iterations.
  bool keep_loop_guards(const ir::Expr& iterations);

  const Definitions& definitions_;
  const Scope& scope_;
  const LowerOptions& options_;
  ir::Graph& graph_;
  /// Present while the body of a loop is lowered. What its nodes collect may depend on the iteration.
  std::optional<ir::Graph> loop_body_;
  SegmentInputs inputs_;
  /// A stack of name tables: first that of the scope's graph, then one for each subgraph that is being
  /// inlined.
  std::vector<Names> names_ = std::vector<Names>(1);
  bool is_first_ = true;
  /// How many times the current node has asked for a tensor's elements. This numbers its read-back requests.
  size_t requests_ = 0;
  size_t data_reads_ = 0;
  int seeds_taken_ = 0;
};

}  // namespace pumice::onnx
