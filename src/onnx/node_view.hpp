// What an operator sees of its node, whether it is lowered or runs on the host.
#pragma once

#include "onnx/signature.hpp"
#include "support/fail.hpp"

namespace pumice::onnx {

/// A message thrown from an operator need not name the node: the caller adds that.
class NodeView {
 public:
  NodeView(const Node& node, const Signature& signature) : node_(node), signature_(signature) {}

  [[nodiscard]] const Node& node() const { return node_; }
  [[nodiscard]] int64_t opset() const { return node_.opset; }
  [[nodiscard]] const Signature& signature() const { return signature_; }
  /// The node, its operator and opset.
  [[nodiscard]] std::string identify() const;

  [[nodiscard]] bool has_input(size_t position) const {
    return position < node_.inputs.size() && !node_.inputs[position].empty();
  }
  [[nodiscard]] std::string_view input_name(size_t position) const;
  /// Counts the outputs that are left unnamed too.
  [[nodiscard]] size_t output_count() const { return node_.outputs.size(); }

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
  /// For an attribute that the signature requires.
  [[nodiscard]] const Graph& subgraph(std::string_view name) const;

 private:
  const Node& node_;
  const Signature& signature_;
};

/// For a catch block: throws the Error again with `where` before its message. One that blames the model
/// becomes an ArgumentError if `inputs_had_a_say`.
[[noreturn]] void rethrow_at(const std::string& where, bool inputs_had_a_say);

}  // namespace pumice::onnx
