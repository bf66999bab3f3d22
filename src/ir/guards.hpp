// What lowering assumed about dynamic dimensions.
#pragma once

#include "expr/expr.hpp"

namespace pumice::ir {

/// Answers questions that the simplifier cannot, from the symbols' example values, and remembers each
/// answer. The lowered graph is valid for exactly those dimensions that give the same answers.
/// Each answer narrows the graph, so prefer a form with min, max or select where there is one.
class Guards {
 public:
  Guards() = default;
  explicit Guards(std::vector<expr::Expr> conditions) : conditions_(std::move(conditions)) {}

  bool decide(const expr::Expr& condition);
  /// Fixes the dimension at its example value.
  int64_t freeze(const expr::Expr& dimension);

  [[nodiscard]] bool hold_for(std::span<const int64_t> symbol_values) const;
  [[nodiscard]] const std::vector<expr::Expr>& conditions() const { return conditions_; }

 private:
  std::vector<expr::Expr> conditions_;
};

}  // namespace pumice::ir
