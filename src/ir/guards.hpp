// Guards: the conditions on dynamic sizes that were assumed while a model was lowered.
#pragma once

#include "expr/expr.hpp"

namespace pumice::ir {

/// Decides conditions on dynamic sizes that the simplifier cannot prove, by evaluating them for the symbols'
/// example values, and records each outcome as a guard. The lowered graph is valid for exactly those sizes
/// that give the same outcomes. Each guard makes the graph valid for fewer sizes, so prefer an expression
/// with min, max or select where one exists.
class Guards {
 public:
  Guards() = default;
  explicit Guards(std::vector<expr::Expr> conditions) : conditions_(std::move(conditions)) {}

  bool decide(const expr::Expr& condition);
  /// Decides whether a condition on the symbol `kStep` holds in each of the first `steps` steps.
  bool decide_for_all_steps(const expr::Expr& condition, const expr::Expr& steps);
  /// Returns the dimension's example value, and adds a guard that the dimension equals that value.
  int64_t freeze(const expr::Expr& dimension);

  [[nodiscard]] bool hold_for(std::span<const int64_t> symbol_values) const;
  /// The guards that `decide` and `freeze` have added.
  [[nodiscard]] const std::vector<expr::Expr>& conditions() const { return conditions_; }

 private:
  struct StepGuard {
    expr::Expr condition;
    expr::Expr steps;
    bool holds_in_all_steps;
  };

  std::vector<expr::Expr> conditions_;
  std::vector<StepGuard> step_guards_;
};

}  // namespace pumice::ir
