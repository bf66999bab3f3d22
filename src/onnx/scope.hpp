// The named values of a graph while the graph runs.
#pragma once

#include <unordered_map>

#include "onnx/model.hpp"
#include "onnx/operand.hpp"

namespace pumice::onnx {

class Scope {
 public:
  /// For a subgraph, `outer` is the scope of the enclosing graph. `graph` and `outer` must outlive this
  /// scope.
  explicit Scope(const Graph& graph, const Scope* outer = nullptr) : graph_(graph), outer_(outer) {}

  [[nodiscard]] const Graph& graph() const { return graph_; }
  [[nodiscard]] bool is_main() const { return outer_ == nullptr; }

  void set(const std::string& name, Operand operand) { operands_.insert_or_assign(name, std::move(operand)); }
  void erase(const std::string& name) { operands_.erase(name); }
  void clear() { operands_.clear(); }
  /// The input or computed value with this name, in this graph or an enclosing graph. Returns null if the
  /// name refers to an initializer.
  [[nodiscard]] const Operand* find(const std::string& name) const;
  /// The initializer with this name. Call it only for a name for which `find` returns null.
  [[nodiscard]] const StoredValue& initializer(const std::string& name) const;
  /// Whether the value with this name is a numeric tensor, which is the only kind of value that the IR can
  /// hold.
  [[nodiscard]] bool is_numeric(const std::string& name) const;

  /// What earlier segments computed for the next node's calls of `NodeContext::read_back`. The key counts
  /// those calls from 0. Each entry has the tensor that was read back, and then the tensors to keep.
  std::map<size_t, Operands> read_backs;

 private:
  [[nodiscard]] bool is_captured(const std::string& name) const;

  const Graph& graph_;
  const Scope* outer_;
  std::unordered_map<std::string, Operand> operands_;
};

}  // namespace pumice::onnx
