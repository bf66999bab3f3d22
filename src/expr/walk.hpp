// Traversals of expressions. Each handles a shared subexpression once.
#pragma once

#include <unordered_map>

#include "expr/expr.hpp"

namespace pumice::expr {

/// Every distinct node, operands before their users. Symbols and axes count as leaves.
std::vector<Expr> nodes_of(std::span<const Expr> roots);
std::vector<Expr> nodes_of(const Expr& root);
std::vector<Expr> loads_in(std::span<const Expr> roots);
std::vector<Expr> loads_in(const Expr& root);

/// The same operation on other operands, simplified anew.
Expr with_operands(const Expr& node, std::vector<Expr> operands);

/// Rebuilds expressions from the top down: a node for which `replace` has an answer is replaced by it, and
/// any other is rebuilt on its rewritten operands. `replace` may call the rewriter again.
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

/// A rewriter that replaces axis n by `indices[n]`, all at once.
Rewriter axis_substitution(std::vector<Expr> indices);
Expr substitute_axes(const Expr& expression, std::vector<Expr> indices);
Expr substitute(const Expr& expression, const Expr& part, const Expr& replacement);

/// The value of an integer or boolean expression for which `is_dimension` holds.
int64_t evaluate(const Expr& dimension, std::span<const int64_t> symbol_values);
int64_t example_value(const Expr& dimension);

/// Evaluates many dimensions for the same symbols' values, and each shared part once.
class DimensionValues {
 public:
  explicit DimensionValues(std::span<const int64_t> symbol_values)
      : symbol_values_(symbol_values.begin(), symbol_values.end()) {}

  int64_t operator()(const Expr& dimension);
  /// The same with one more symbol.
  [[nodiscard]] DimensionValues with(int64_t last_value) const;

 private:
  Scalar value_of(const Expr& node);

  std::vector<int64_t> symbol_values_;
  std::unordered_map<Expr, Scalar> known_;
};

}  // namespace pumice::expr
