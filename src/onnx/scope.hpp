// The values of a graph while it runs.
#pragma once

#include <unordered_map>

#include "ir/tensor.hpp"
#include "onnx/model.hpp"

namespace pumice::onnx {

struct Operand {
  /// On the host, in an application's buffer, or a constant that only the compiler holds.
  std::variant<Value, DeviceValue, ir::Tensor> content;
  /// Bit n is set if the size of axis n is expected to differ in other runs.
  uint64_t dynamic_axes = 0;
  /// The model's type is float16, but the content is float32. That is how an intermediate passes from one
  /// segment to the next, so that it cannot overflow there.
  bool is_widened_half = false;
};

class Scope {
 public:
  /// `outer` is the scope around a subgraph. Both must outlive this one.
  explicit Scope(const Graph& graph, const Scope* outer = nullptr) : graph_(graph), outer_(outer) {}

  [[nodiscard]] const Graph& graph() const { return graph_; }
  [[nodiscard]] bool is_main() const { return outer_ == nullptr; }

  void set(const std::string& name, Operand operand) { operands_.insert_or_assign(name, std::move(operand)); }
  void erase(const std::string& name) { operands_.erase(name); }
  void clear() { operands_.clear(); }
  /// What was fed or computed under this name, here or in a graph around. Null for an initializer.
  [[nodiscard]] const Operand* find(const std::string& name) const;
  /// For a name that `find` does not know.
  [[nodiscard]] const StoredValue& initializer(const std::string& name) const;
  /// Whether the value of this name can be lowered: it is a tensor of numbers.
  [[nodiscard]] bool is_numeric(const std::string& name) const;

  /// What has been read back for the node that runs next, by the number of that node's request.
  std::map<size_t, Value> read_backs;

 private:
  [[nodiscard]] bool is_captured(const std::string& name) const;

  const Graph& graph_;
  const Scope* outer_;
  std::unordered_map<std::string, Operand> operands_;
};

}  // namespace pumice::onnx
