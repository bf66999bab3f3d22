// All that an operator's `lower` function sees of its node.
#pragma once

#include "ir/graph.hpp"
#include "onnx/node_view.hpp"

namespace pumice::onnx {

using ir::example_shape;
using OptionalTensors = std::vector<std::optional<ir::Tensor>>;

/// What a node can ask of whoever lowers it.
class Surroundings {
 public:
  virtual ~Surroundings() = default;
  /// For a tensor of fixed shape. May end the lowering by an exception, to start it anew with the elements.
  virtual std::vector<ir::Expr> elements_of(const ir::Tensor& tensor) = 0;
  virtual std::vector<ir::Tensor> inline_subgraph(const Graph& graph) = 0;
  /// A uint32 that differs from call to call, and from run to run.
  virtual ir::Expr run_seed() = 0;
  /// A uint32 that differs between the turns of loops, but is alike in every run.
  virtual ir::Expr turn() = 0;
};

/// Thrown for a node that cannot be lowered and must run on the host.
struct NeedsHost : std::exception {};

class NodeContext : public NodeView {
 public:
  NodeContext(const NodeView& view, OptionalTensors inputs, Surroundings& surroundings);

  /// The node, its operator, opset and inputs.
  [[nodiscard]] std::string describe() const;

  [[nodiscard]] const ir::Tensor& input(size_t position) const;
  /// Those that are given.
  [[nodiscard]] std::vector<ir::Tensor> inputs() const;
  /// The only element of an input, which may be data.
  ir::Expr scalar(size_t position);

  /// The elements of a small tensor that decides a shape, as literals or expressions of dimensions. If they
  /// depend on data, each run stops here to read them from the device.
  std::vector<ir::Expr> read_back(const ir::Tensor& tensor);
  std::vector<ir::Expr> known_values(size_t position) { return read_back(input(position)); }
  ir::Expr known_scalar(size_t position);
  /// The same as indices, which saturate at 32 bits.
  ir::Indices known_indices(size_t position);
  /// Also refuses a negative one.
  ir::Shape known_sizes(size_t position);
  /// A list that old opsets give as an attribute and newer ones as an input. Empty if neither is given.
  ir::Indices list(std::string_view attribute, size_t position);
  /// Fixes dimensions at their present values, for a lowering whose structure depends on them.
  std::vector<int64_t> freeze(const ir::Indices& values);

  /// The first output of an operator of the default domain, at its newest opset, so that one operator can be
  /// defined by others. Its signature is not checked: it reads the attributes that it knows, those of older
  /// opsets too.
  ir::Tensor apply(const std::string& op_type, OptionalTensors inputs,
                   std::vector<Attribute> attributes = {});

  /// The outputs of a subgraph that has no inputs.
  std::vector<ir::Tensor> inline_subgraph(const Graph& graph) { return surroundings_.inline_subgraph(graph); }
  /// Gives up, so that the operator's `run_on_host` is used.
  [[noreturn]] static void defer_to_host() { throw NeedsHost(); }
  /// A uint32 that follows from the attribute `seed` and the turn, or else differs by call and by run.
  ir::Expr random_seed();

  [[nodiscard]] const OptionalTensors& outputs() const { return outputs_; }
  /// An output that the node does not have is dropped.
  void set_output(ir::Tensor tensor, size_t position = 0);

  /// What this node alone assumes.
  [[nodiscard]] ir::Guards& guards() { return outer_ != nullptr ? outer_->guards() : guards_; }
  bool decide(const ir::Expr& condition) { return guards().decide(condition); }
  /// Throws ModelError unless a condition on dimensions holds; the graph is then valid only where it does.
  template <class... Args>
  void require(const ir::Expr& condition, FormatString<Args...> pattern, const Args&... arguments) {
    if (!decide(condition)) fail<ModelError>(pattern, arguments...);
  }

  /// Makes a run fail if the int32 scalar `failed` is not zero.
  void check_data(const ir::Tensor& failed, std::string_view fault);
  [[nodiscard]] const std::vector<ir::DataCheck>& checks() const { return checks_; }

 private:
  void require_one_element(size_t position);

  Surroundings& surroundings_;
  /// For a step of `apply`: the node that takes its guards and checks.
  NodeContext* outer_ = nullptr;
  OptionalTensors inputs_;
  OptionalTensors outputs_;
  ir::Guards guards_;
  std::vector<ir::DataCheck> checks_;
};

}  // namespace pumice::onnx
