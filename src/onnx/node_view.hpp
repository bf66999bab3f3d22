// Read-only access to a node and its attributes, for both lowered operators and operators that run on the
// host.
#pragma once

#include "onnx/signature.hpp"
#include "support/fail.hpp"

namespace pumice::onnx {

/// A node with its operator's signature. An error that an operator throws need not name the node, because the
/// caller adds that to the message.
class NodeView {
 public:
  NodeView(const Node& node, const Signature& signature) : node_(node), signature_(signature) {}

  [[nodiscard]] const Node& node() const { return node_; }
  [[nodiscard]] int64_t opset() const { return node_.opset; }
  [[nodiscard]] const Signature& signature() const { return signature_; }
  /// Names the node, its operator and its opset, for an error message.
  [[nodiscard]] std::string identify() const;

  [[nodiscard]] bool has_input(size_t position) const {
    return position < node_.inputs.size() && !node_.inputs[position].empty();
  }
  [[nodiscard]] std::string_view input_name(size_t position) const;
  /// The number of outputs, including optional outputs that the model skips by giving them an empty name.
  [[nodiscard]] size_t output_count() const { return node_.outputs.size(); }

  [[nodiscard]] bool has_attribute(std::string_view name) const { return node_.attribute(name) != nullptr; }
  /// The value of an attribute, or `fallback` if the node lacks it. The check against the signature has
  /// already ensured that the attribute has the right kind.
  template <class T>
  [[nodiscard]] T attribute(std::string_view name, const T& fallback = {}) const {
    const AttributeValue* value = node_.attribute(name);
    return value != nullptr ? std::get<T>(*value) : fallback;
  }
  [[nodiscard]] int64_t integer(std::string_view name, int64_t fallback = 0) const;
  /// An integer attribute that must be from 1 to INT32_MAX. Throws ModelError otherwise.
  [[nodiscard]] int64_t count(std::string_view name, int64_t fallback = 1) const;
  [[nodiscard]] bool flag(std::string_view name, bool fallback = false) const;
  [[nodiscard]] double real(std::string_view name, float fallback = 0) const;
  [[nodiscard]] std::string string(std::string_view name, std::string_view fallback) const;
  [[nodiscard]] std::vector<int64_t> integers(std::string_view name,
                                              const std::vector<int64_t>& fallback = {}) const;
  /// The graph in the attribute `name`, which the signature must require so that it is sure to exist.
  [[nodiscard]] const Graph& subgraph(std::string_view name) const;

 private:
  const Node& node_;
  const Signature& signature_;
};

/// Call this in a catch block: it rethrows the current Error with `where` before its message. If
/// `depends_on_inputs` is true, a ModelError becomes an ArgumentError, since the caller's inputs may be at
/// fault and not the model.
[[noreturn]] void rethrow_at(const std::string& where, bool depends_on_inputs);

}  // namespace pumice::onnx
