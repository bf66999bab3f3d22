#include "expr/polynomial.hpp"

#include <algorithm>
#include <iterator>
#include <numeric>
#include <ranges>

#include "expr/node.hpp"
#include "support/limits.hpp"

namespace pumice::expr {
namespace {

bool atom_precedes(const Expr& a, const Expr& b) {
  return a.axes() != b.axes() ? a.axes() < b.axes() : a.digest() < b.digest();
}

bool term_precedes(const Term& a, const Term& b) {
  if (a.atoms.empty() || b.atoms.empty()) return !a.atoms.empty();
  return std::ranges::lexicographical_compare(std::views::reverse(a.atoms), std::views::reverse(b.atoms),
                                              atom_precedes);
}

// Arithmetic on coefficients wraps, to avoid the undefined behaviour of signed overflow. A final result that
// fits 64 bits is still correct.
int64_t wrapping_add(uint64_t a, uint64_t b) { return static_cast<int64_t>(a + b); }
int64_t wrapping_multiply(uint64_t a, uint64_t b) { return static_cast<int64_t>(a * b); }

Term term_product(const Term& a, const Term& b) {
  Term result{.coefficient = wrapping_multiply(a.coefficient, b.coefficient)};
  std::ranges::merge(a.atoms, b.atoms, std::back_inserter(result.atoms), atom_precedes);
  return result;
}

Term term_of(const Expr& index) {
  if (const auto value = index.as_int()) return {.coefficient = *value};
  if (index.op() == Op::multiply) return term_product(term_of(index[0]), term_of(index[1]));
  return {.atoms = {index}};
}

/// Turns a term into an expression. The atoms that are dimensions come first in the term, so their product
/// forms a single subexpression that depends on no loop axis.
Expr expr_of(const Term& term) {
  std::optional<Expr> result;
  if (term.coefficient != 1 || term.atoms.empty()) result = term.coefficient;
  for (const Expr& atom : term.atoms) {
    result = result ? make_node(Op::multiply, kIndex, {atom, *result}) : atom;
  }
  return result.value_or(1);
}

}  // namespace

std::optional<Term> exact_quotient(const Term& term, const Term& divisor) {
  if (term.coefficient % divisor.coefficient != 0 ||
      !std::ranges::includes(term.atoms, divisor.atoms, atom_precedes)) {
    return std::nullopt;
  }
  Term quotient{.coefficient = term.coefficient / divisor.coefficient};
  std::ranges::set_difference(term.atoms, divisor.atoms, std::back_inserter(quotient.atoms), atom_precedes);
  return quotient;
}

Term common_factor(const Term& a, const Term& b) {
  Term factor{.coefficient = std::gcd(a.coefficient, b.coefficient)};
  std::ranges::set_intersection(a.atoms, b.atoms, std::back_inserter(factor.atoms), atom_precedes);
  return factor;
}

Polynomial::Polynomial(const Expr& index) {
  const Expr* rest = &index;
  for (; rest->op() == Op::add; rest = &(*rest)[0]) add(term_of((*rest)[1]));
  add(term_of(*rest));
}

Expr Polynomial::to_expr() const {
  std::optional<Expr> sum;
  for (const Term& term : terms_)
    sum = sum ? make_node(Op::add, kIndex, {*sum, expr_of(term)}) : expr_of(term);
  return sum ? *sum : Expr(0);
}

void Polynomial::add(const Term& term) {
  if (term.coefficient == 0) return;
  const auto place = std::ranges::lower_bound(terms_, term, term_precedes);
  if (place == terms_.end() || place->atoms != term.atoms) {
    if (terms_.size() == kMostTerms || term.atoms.size() > kMostFactors) fail_too_intricate();
    terms_.insert(place, term);
    return;
  }
  place->coefficient = wrapping_add(place->coefficient, term.coefficient);
  if (place->coefficient == 0) terms_.erase(place);
}

Polynomial operator+(Polynomial a, const Polynomial& b) {
  for (const Term& term : b.terms_) a.add(term);
  return a;
}

Polynomial operator-(Polynomial a, const Polynomial& b) {
  for (const Term& term : b.terms_) a.add(term_product(term, {.coefficient = -1}));
  return a;
}

Polynomial operator*(const Polynomial& a, const Polynomial& b) {
  Polynomial result;
  for (const Term& left : a.terms_) {
    for (const Term& right : b.terms_) result.add(term_product(left, right));
  }
  return result;
}

}  // namespace pumice::expr
