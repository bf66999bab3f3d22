// The interface through which an operator's `lower` function reads its inputs and sets its outputs.
#pragma once

#include "ir/builder.hpp"
#include "ir/graph.hpp"
#include "onnx/node_view.hpp"

namespace pumice::onnx {

using ir::example_shape;
using OptionalTensors = std::vector<std::optional<ir::Tensor>>;

/// The services that a node's lowering needs from the code that lowers the surrounding graph.
class Surroundings {
 public:
  virtual ~Surroundings() = default;
  /// Returns the elements of a tensor of fixed shape. If they must first be computed on the device, this
  /// throws to abandon the lowering, which is started again once the elements have been read back.
  virtual std::vector<ir::Expr> elements_of(const ir::Tensor& tensor, std::span<ir::Tensor* const> kept) = 0;
  // See the functions of NodeContext with the same names.
  virtual std::vector<ir::Tensor> inline_subgraph(const Graph& graph, std::span<const ir::Tensor> inputs) = 0;
  virtual ir::Recurrence lower_loop(const std::vector<ir::Tensor>& initial, const ir::Expr& iterations,
                                    const ir::StepFunction& iterate) = 0;
  /// A uint32 random seed that differs for each call of this function, and for each run of the model.
  virtual ir::Expr run_seed() = 0;
  /// A uint32 that differs between the iterations of loops, but takes the same values in every run.
  virtual ir::Expr iteration() = 0;
};

/// Thrown for a node that cannot be lowered and must run on the host.
struct NeedsHost : std::exception {};

class NodeContext : public NodeView {
 public:
  NodeContext(const NodeView& view, OptionalTensors inputs, Surroundings& surroundings);

  /// Describes the node for an error message: its label, operator and opset, and the inputs' types and
  /// shapes.
  [[nodiscard]] std::string describe() const;

  [[nodiscard]] const ir::Tensor& input(size_t position) const;
  /// All the inputs that the node has, without the optional inputs that it leaves out.
  [[nodiscard]] std::vector<ir::Tensor> inputs() const;
  /// Loads the value of an input that must have exactly one element. The value need not be known at compile
  /// time.
  ir::Expr scalar(size_t position);

  /// The elements of a small tensor that determines a shape, as literals or expressions of dimensions. If
  /// they depend on computed data, each run stops before this node to read them back from the device.
  ///
  /// After such a stop, the node's own tensors are computed again as far as it still needs them. To avoid
  /// that, list those that are costly as `kept`. Each is replaced by an equal tensor that stays on the
  /// device.
  std::vector<ir::Expr> read_back(const ir::Tensor& tensor, const std::vector<ir::Tensor*>& kept = {});
  std::vector<ir::Expr> known_values(size_t position) { return read_back(input(position)); }
  ir::Expr known_scalar(size_t position);
  /// The elements of the input at `position`, as `known_values` gives them, cast to indices. The cast
  /// saturates at 32 bits.
  ir::Indices known_indices(size_t position);
  /// The elements of the input at `position` as sizes: like `known_indices`, but a negative element is an
  /// error.
  ir::Shape known_sizes(size_t position);
  /// A list of integers that old opsets give as the attribute `attribute`, and newer opsets as the input at
  /// `position`. Empty if the node has neither.
  ir::Indices list(std::string_view attribute, size_t position);
  /// Returns the example values of these dimensions, and adds guards that the dimensions keep those values.
  /// Use it when the structure of a lowering depends on the actual numbers.
  std::vector<int64_t> freeze(const ir::Indices& values);

  /// Lowers the standard operator `op_type`, at its newest opset, on these inputs, and returns its first
  /// output. This lets one operator be defined in terms of others. The signature is not checked: the operator
  /// reads the attributes that it knows, including those of older opsets, and ignores the rest.
  ir::Tensor apply(const std::string& op_type, OptionalTensors inputs,
                   std::vector<Attribute> attributes = {});

  /// Lowers a subgraph, such as a branch of If, into the current graph and returns its outputs. There must be
  /// a tensor in `inputs` for each of its inputs.
  std::vector<ir::Tensor> inline_subgraph(const Graph& graph, std::span<const ir::Tensor> inputs = {}) {
    return surroundings_.inline_subgraph(graph, inputs);
  }
  /// Like `ir::recur`, for a step function that calls `inline_subgraph`. If the iterations cannot all be one
  /// recurrence, for example because a shape differs between them, the node is deferred to the host.
  ir::Recurrence lower_loop(const std::vector<ir::Tensor>& initial, const ir::Expr& iterations,
                            const ir::StepFunction& iterate) {
    return surroundings_.lower_loop(initial, iterations, iterate);
  }
  /// Abandons the lowering of this node, so that the operator's `run_on_host` function runs it instead.
  [[noreturn]] static void defer_to_host() { throw NeedsHost(); }
  /// A uint32 seed for random numbers. If the node has the attribute `seed`, the value depends only on that
  /// attribute and the loop iteration, so runs are reproducible. Otherwise it differs for each call and each
  /// run.
  ir::Expr random_seed();

  [[nodiscard]] const OptionalTensors& outputs() const { return outputs_; }
  /// Sets an output. Does nothing if the node has no output at `position`.
  void set_output(ir::Tensor tensor, size_t position = 0);

  /// The conditions on dynamic sizes that the lowering of this node has assumed, without those of other
  /// nodes.
  [[nodiscard]] ir::Guards& guards() { return outer_ != nullptr ? outer_->guards() : guards_; }
  bool decide(const ir::Expr& condition) { return guards().decide(condition); }
  /// Throws ModelError unless a condition on dimensions holds for their example values. The condition becomes
  /// a guard, so the lowered graph is used only for sizes that satisfy it.
  template <class... Args>
  void require(const ir::Expr& condition, FormatString<Args...> pattern, const Args&... arguments) {
    if (!decide(condition)) fail<ModelError>(pattern, arguments...);
  }

  /// Makes a run fail if the int32 scalar `failed` is not zero.
  void check_data(const ir::Tensor& failed, std::string_view fault);
  [[nodiscard]] const std::vector<ir::DataCheck>& checks() const { return checks_; }

  /// Returns a tensor with the elements of `weights`, whose products may quantise their other operand to
  /// int8. See `ir::Graph::weights_for_int8`.
  ir::Tensor allow_int8_activations(const ir::Tensor& weights);
  [[nodiscard]] const std::vector<ir::Tensor>& weights_for_int8() const { return weights_for_int8_; }

 private:
  void require_one_element(size_t position);

  Surroundings& surroundings_;
  /// In a context that `apply` made for a helper operator, the context of the calling node, which collects
  /// the guards and checks. Otherwise null.
  NodeContext* outer_ = nullptr;
  OptionalTensors inputs_;
  OptionalTensors outputs_;
  ir::Guards guards_;
  std::vector<ir::DataCheck> checks_;
  std::vector<ir::Tensor> weights_for_int8_;
};

}  // namespace pumice::onnx
