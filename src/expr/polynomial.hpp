// Index arithmetic in a canonical form: a sum of products of atoms, where an atom is any index expression
// but a sum or product. Only this layer includes it.
#pragma once

#include "expr/expr.hpp"

namespace pumice::expr {

struct Term {
  int64_t coefficient = 1;
  /// Sorted. Empty in the constant term.
  std::vector<Expr> atoms;

  bool operator==(const Term&) const = default;
};

/// `term / divisor`, if that is exact whatever the atoms' values.
std::optional<Term> exact_quotient(const Term& term, const Term& divisor);
Term common_factor(const Term& a, const Term& b);

class Polynomial {
 public:
  Polynomial() = default;
  explicit Polynomial(const Expr& index);
  explicit Polynomial(const Term& term) { add(term); }

  /// Outer axes come first and the constant last, so that neighbouring elements share the leading sums.
  [[nodiscard]] const std::vector<Term>& terms() const { return terms_; }
  [[nodiscard]] bool is_zero() const { return terms_.empty(); }
  [[nodiscard]] Expr to_expr() const;

  void add(const Term& term);
  friend Polynomial operator+(Polynomial a, const Polynomial& b);
  friend Polynomial operator-(Polynomial a, const Polynomial& b);
  friend Polynomial operator*(const Polynomial& a, const Polynomial& b);

 private:
  std::vector<Term> terms_;
};

}  // namespace pumice::expr
