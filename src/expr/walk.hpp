// Traversals of expressions. Each traversal handles a shared subexpression only once.
#pragma once

#include <unordered_map>

#include "expr/expr.hpp"

namespace pumice::expr {

/// Every distinct node, operands before their users. Symbols and axes count as leaves.
std::vector<Expr> nodes_of(std::span<const Expr> roots);
std::vector<Expr> nodes_of(const Expr& root);
std::vector<Expr> loads_in(std::span<const Expr> roots);
std::vector<Expr> loads_in(const Expr& root);

/// Rebuilds `node` with the same operation and the given operands, and simplifies the result.
Expr with_operands(const Expr& node, std::vector<Expr> operands);

/// Rewrites expressions from the root down. If the callback `replace` returns an expression for a node, that
/// expression replaces the node. Otherwise the node's operands are rewritten and the node is rebuilt from
/// them. `replace` may call the rewriter recursively.
class Rewriter {
 public:
  using Rule = std::function<std::optional<Expr>(const Expr&, Rewriter&)>;
  explicit Rewriter(Rule replace) : replace_(std::move(replace)) {}

  Expr operator()(const Expr& expression);
  std::vector<Expr> operator()(std::span<const Expr> expressions);

 private:
  Rule replace_;
  std::unordered_map<Expr, Expr> done_;
  int depth_ = 0;
};

/// A rewriter that replaces each axis n by `indices[n]`. The substitutions are simultaneous: axes that occur
/// inside `indices` are not replaced again.
Rewriter axis_substitution(std::vector<Expr> indices);
Expr substitute_axes(const Expr& expression, std::vector<Expr> indices);
Expr substitute(const Expr& expression, const Expr& part, const Expr& replacement);

/// Computes an integer or boolean expression for the given values of the symbols. The expression must depend
/// on no axis and no data (see `Expr::is_dimension`).
int64_t evaluate(const Expr& dimension, std::span<const int64_t> symbol_values);
int64_t example_value(const Expr& dimension);

/// Evaluates many dimension expressions for one set of symbol values. Results are cached, so that a shared
/// subexpression is computed only once.
class DimensionValues {
 public:
  explicit DimensionValues(std::span<const int64_t> symbol_values)
      : symbol_values_(symbol_values.begin(), symbol_values.end()) {}

  int64_t operator()(const Expr& dimension);
  /// Returns a new evaluator whose symbol values are those of this evaluator, followed by `last_value`.
  [[nodiscard]] DimensionValues with(int64_t last_value) const;

 private:
  Scalar value_of(const Expr& node);

  std::vector<int64_t> symbol_values_;
  std::unordered_map<Expr, Scalar> known_;
};

}  // namespace pumice::expr
