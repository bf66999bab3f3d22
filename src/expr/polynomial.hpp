// Index arithmetic in a canonical form: a sum of terms, each of which is a coefficient times a product of
// atoms. An atom is any index expression other than a sum or a product, such as an axis, a symbol or `x / 4`.
// Only files in src/expr include this header.
#pragma once

#include "expr/expr.hpp"

namespace pumice::expr {

struct Term {
  int64_t coefficient = 1;
  /// The atoms that are multiplied, in canonical order. Empty in the constant term.
  std::vector<Expr> atoms;

  bool operator==(const Term&) const = default;
};

/// Returns `term / divisor` if the division is exact for all values of the atoms, and otherwise nothing.
std::optional<Term> exact_quotient(const Term& term, const Term& divisor);
Term common_factor(const Term& a, const Term& b);

class Polynomial {
 public:
  Polynomial() = default;
  explicit Polynomial(const Expr& index);
  explicit Polynomial(const Term& term) { add(term); }

  /// The terms, ordered with outer loop axes before inner ones and the constant last. The indices of
  /// neighbouring elements then differ only in their last terms, and share the sum of the leading terms.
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
