#include "onnx/scope.hpp"

#include <algorithm>

#include "support/element_type.hpp"
#include "support/fail.hpp"

namespace pumice::onnx {

bool Scope::is_captured(const std::string& name) const {
  return outer_ != nullptr && std::ranges::binary_search(graph_.captures, name);
}

const Operand* Scope::find(const std::string& name) const {
  if (const auto found = operands_.find(name); found != operands_.end()) return &found->second;
  return is_captured(name) ? outer_->find(name) : nullptr;
}

const StoredValue& Scope::initializer(const std::string& name) const {
  if (is_captured(name)) return outer_->initializer(name);
  const auto found = std::ranges::find(graph_.initializers, name, &StoredTensor::name);
  ensure(found != graph_.initializers.end() && found->value,
         "a checked model defines every value that it reads");
  return *found->value;
}

bool Scope::is_numeric(const std::string& name) const {
  const Operand* operand = find(name);
  if (operand == nullptr) return initializer(name).type() != ElementType::string;
  return operand->on_host() != nullptr ? is_numeric_tensor(*operand->on_host())
                                       : operand->device_sequence() == nullptr;
}

}  // namespace pumice::onnx
