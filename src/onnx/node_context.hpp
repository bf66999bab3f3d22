// All that an operator's `lower` function sees of its node.
#pragma once

#include "ir/graph.hpp"
#include "onnx/signature.hpp"
#include "support/fail.hpp"

namespace pumice::onnx {

using ir::example_shape;
using OptionalTensors = std::vector<std::optional<ir::Tensor>>;

/// A message thrown from a lowering need not name the node: the caller adds that.
class NodeContext {
 public:
  NodeContext(const Node& node, int64_t opset, const Signature& signature, OptionalTensors inputs);

  [[nodiscard]] const Node& node() const { return node_; }
  [[nodiscard]] int64_t opset() const { return opset_; }
  /// The node, its operator, opset and inputs.
  [[nodiscard]] std::string describe() const;

  [[nodiscard]] bool has_input(size_t position) const;
  [[nodiscard]] const ir::Tensor& input(size_t position) const;
  /// Those that are given.
  [[nodiscard]] std::vector<ir::Tensor> inputs() const;
  /// The only element of an input, which may be data.
  ir::Expr scalar(size_t position);

  /// The elements of an input that decides a shape, as literals or expressions of dimensions. Throws
  /// UnsupportedError if they depend on data.
  [[nodiscard]] std::vector<ir::Expr> known_values(size_t position) const;
  ir::Expr known_scalar(size_t position);
  /// The same as indices, which saturate at 32 bits.
  [[nodiscard]] ir::Indices known_indices(size_t position) const;
  /// Also refuses a negative one.
  ir::Shape known_sizes(size_t position);
  /// A list that old opsets give as an attribute and newer ones as an input. Empty if neither is given.
  [[nodiscard]] ir::Indices list(std::string_view attribute, size_t position) const;
  /// Fixes dimensions at their present values, for a lowering whose structure depends on them.
  std::vector<int64_t> freeze(const ir::Indices& values);

  [[nodiscard]] bool has_attribute(std::string_view name) const { return node_.attribute(name) != nullptr; }
  /// The signature has made sure of the attribute's kind.
  template <class T>
  [[nodiscard]] T attribute(std::string_view name, const T& fallback = {}) const {
    const AttributeValue* value = node_.attribute(name);
    return value != nullptr ? std::get<T>(*value) : fallback;
  }
  [[nodiscard]] int64_t integer(std::string_view name, int64_t fallback = 0) const;
  /// An integer that must be positive and fit 32 bits.
  [[nodiscard]] int64_t count(std::string_view name, int64_t fallback = 1) const;
  [[nodiscard]] bool flag(std::string_view name, bool fallback = false) const;
  [[nodiscard]] double real(std::string_view name, float fallback = 0) const;
  [[nodiscard]] std::string string(std::string_view name, std::string_view fallback) const;
  [[nodiscard]] std::vector<int64_t> integers(std::string_view name,
                                              const std::vector<int64_t>& fallback = {}) const;

  /// Counts the outputs that are left unnamed too.
  [[nodiscard]] size_t output_count() const { return outputs_.size(); }
  [[nodiscard]] const OptionalTensors& outputs() const { return outputs_; }
  /// An output that the node does not have is dropped.
  void set_output(ir::Tensor tensor, size_t position = 0);

  /// What this node alone assumes.
  [[nodiscard]] ir::Guards& guards() { return guards_; }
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
  [[nodiscard]] std::string_view input_name(size_t position) const;
  void require_one_element(size_t position);

  const Node& node_;
  int64_t opset_;
  const Signature& signature_;
  OptionalTensors inputs_;
  OptionalTensors outputs_;
  ir::Guards guards_;
  std::vector<ir::DataCheck> checks_;
};

}  // namespace pumice::onnx
