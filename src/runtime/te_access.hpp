// Converts between the public tensor expressions and the IR that they wrap.
#pragma once

#include <pumice/te.hpp>

#include "ir/tensor.hpp"

namespace pumice {

struct te::Expr::State {
  expr::Expr value;
  /// Identifies the tensor definition whose indices the expression uses, if any. Every definition numbers its
  /// axes from 0, so without this, mixing the indices of two would go unnoticed.
  std::shared_ptr<const void> definition;
};

struct te::Tensor::State {
  ir::Tensor value;
};

struct runtime::Access {
  static te::Expr wrap(const expr::Expr& value, std::shared_ptr<const void> definition = nullptr) {
    return te::Expr(std::make_shared<const te::Expr::State>(value, std::move(definition)));
  }
  static te::Tensor wrap(const ir::Tensor& value) {
    return te::Tensor(std::make_shared<const te::Tensor::State>(value));
  }
  static const expr::Expr& inner(const te::Expr& value) { return value.state_->value; }
  static const ir::Tensor& inner(const te::Tensor& value) { return value.state_->value; }
  static const std::shared_ptr<const void>& definition_of(const te::Expr& value) {
    return value.state_->definition;
  }
  static const auto& added_to(const Registry& registry) { return registry.added_; }
};

}  // namespace pumice
