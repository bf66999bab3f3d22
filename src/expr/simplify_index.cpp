#include "expr/simplify_index.hpp"

#include <algorithm>

#include "expr/node.hpp"
#include "expr/polynomial.hpp"

namespace pumice::expr {
namespace {

Polynomial constant(int64_t value) { return Polynomial(Term{.coefficient = value}); }

bool is_far_from_wrapping(const Polynomial& sum) {
  return std::ranges::all_of(sum.terms(), [](const Term& term) {
    return term.coefficient >= -INT32_MAX && term.coefficient <= INT32_MAX;
  });
}

/// An upper bound for a non-negative atom, as an expression of the dynamic sizes alone: `n - 1` for an axis
/// of extent `n`. Returns nothing if no bound is known.
std::optional<Expr> symbolic_maximum(const Expr& atom);

/// A lower bound for `sum`, as a polynomial in the dynamic sizes alone. Returns nothing if no bound is known.
std::optional<Polynomial> symbolic_minimum(const Polynomial& sum) {
  Polynomial minimum;
  for (const Term& term : sum.terms()) {
    const bool is_dimension = std::ranges::all_of(term.atoms, &Expr::is_dimension);
    Polynomial bound = constant(term.coefficient);
    for (const Expr& atom : term.atoms) {
      if (!is_dimension && atom.bounds().low < 0) return std::nullopt;
      const auto end = atom.is_dimension()    ? atom
                       : term.coefficient > 0 ? Expr(atom.bounds().low)
                                              : symbolic_maximum(atom);
      if (!end || !is_far_from_wrapping(bound) || !is_far_from_wrapping(Polynomial(*end)))
        return std::nullopt;
      bound = bound * Polynomial(*end);
    }
    if (!is_far_from_wrapping(bound)) return std::nullopt;
    minimum = minimum + bound;
  }
  return minimum;
}

std::optional<Expr> symbolic_maximum(const Expr& atom) {
  if (atom.op() == Op::axis) return atom[0] - 1;
  if (atom.op() == Op::floor_modulo && atom[1].is_dimension()) return atom[1] - 1;
  if (atom.op() == Op::floor_divide && atom[1].is_dimension()) {
    if (const auto negated = symbolic_minimum(Polynomial() - Polynomial(atom[0]))) {
      return (Polynomial() - *negated).to_expr() / atom[1];
    }
  }
  if (atom.op() == Op::min) {
    for (const Expr& operand : atom.operands()) {
      if (operand.is_dimension()) return operand;
    }
  }
  if (atom.bounds().high == INT64_MAX) return std::nullopt;
  return atom.bounds().high;
}

bool is_non_negative(const Polynomial& sum) {
  const Expr whole = sum.to_expr();
  if (whole.bounds().low >= 0) return true;
  if (whole.is_dimension()) return false;
  const auto minimum = symbolic_minimum(sum);
  return minimum && minimum->to_expr().bounds().low >= 0;
}

bool is_below(const Polynomial& value, const Polynomial& limit) {
  return is_non_negative(value) && is_non_negative(limit - value - constant(1));
}

/// dividend = quotient * divisor + rest.
struct Division {
  Polynomial quotient;
  Polynomial rest;
};

/// Splits the dividend into `quotient * divisor + rest`, by moving into the quotient each multiple of the
/// divisor whose terms all appear in the dividend. For example, `8 * i + j` divided by 4 gives the quotient
/// `2 * i` and the rest `j`. The rest may still be larger than the divisor.
Division divide_terms(const Polynomial& dividend, const Polynomial& divisor) {
  Division division{.rest = dividend};
  for (const Term& term : dividend.terms()) {
    auto multiple = exact_quotient(term, divisor.terms().front());
    const auto literal = divisor.to_expr().as_int();
    if (literal && term.atoms.empty()) {
      multiple =
          Term{.coefficient = (term.coefficient / *literal) - (term.coefficient % *literal < 0 ? 1 : 0)};
    }
    if (!multiple) continue;
    Polynomial rest = division.rest - (Polynomial(*multiple) * divisor);
    if (!literal && rest.terms().size() + divisor.terms().size() != division.rest.terms().size()) continue;
    division.quotient.add(*multiple);
    division.rest = std::move(rest);
  }
  return division;
}

/// A factor that the divisor shares with part of the dividend, so that the division can be reduced: dividend
/// = quotient * factor + rest and divisor = cofactor * factor, with 0 <= rest < factor.
struct Factoring {
  Division division;
  Expr factor;
  Expr cofactor;
};

std::optional<Factoring> factor_out(const Polynomial& dividend, const Polynomial& divisor) {
  if (divisor.terms().size() != 1) return std::nullopt;
  const Term& whole = divisor.terms().front();
  for (const Term& term : dividend.terms()) {
    const Term factor = common_factor(term, whole);
    const auto cofactor = exact_quotient(whole, factor);
    if (factor == Term{} || factor == whole || !cofactor) continue;
    Division division = divide_terms(dividend, Polynomial(factor));
    if (is_below(division.rest, Polynomial(factor))) {
      return Factoring{std::move(division), Polynomial(factor).to_expr(), Polynomial(*cofactor).to_expr()};
    }
  }
  return std::nullopt;
}

/// If `atom` has the form `y % modulus` and the modulus is an exact multiple of `divisor`, returns
/// `modulus / divisor`. Otherwise returns nothing.
std::optional<Expr> modulus_over(const Expr& atom, const Polynomial& divisor) {
  if (atom.op() != Op::floor_modulo) return std::nullopt;
  const Division division = divide_terms(Polynomial(atom[1]), divisor);
  if (!division.rest.is_zero()) return std::nullopt;
  return division.quotient.to_expr();
}

/// Simplifies `rest / divisor`, where `rest` is what remains of a dividend after `divide_terms` has taken out
/// the multiples of the divisor.
Expr divide_rest(const Polynomial& rest, const Expr& divisor) {
  const Polynomial by(divisor);
  if (rest.is_zero() || is_below(rest, by)) return 0;
  const Expr dividend = rest.to_expr();
  if (dividend.as_int() == -1) return -1;
  if (const auto factored = factor_out(rest, by)) {
    return factored->division.quotient.to_expr() / factored->cofactor;
  }
  if (dividend.op() == Op::floor_divide) return dividend[0] / (dividend[1] * divisor);
  if (const auto modulus = modulus_over(dividend, by)) return (dividend[0] / divisor) % *modulus;
  return make_node(Op::floor_divide, kIndex, {dividend, divisor});
}

Expr floor_divide(const Expr& dividend, const Expr& divisor) {
  const Division division = divide_terms(Polynomial(dividend), Polynomial(divisor));
  return division.quotient.to_expr() + divide_rest(division.rest, divisor);
}

Expr floor_modulo(const Expr& dividend, const Expr& divisor) {
  const Polynomial by(divisor);
  const Polynomial rest = divide_terms(Polynomial(dividend), by).rest;
  if (rest.is_zero() || is_below(rest, by)) return rest.to_expr();
  if (const auto factored = factor_out(rest, by)) {
    return ((factored->division.quotient.to_expr() % factored->cofactor) * factored->factor) +
           factored->division.rest.to_expr();
  }
  const Expr whole = rest.to_expr();
  if (modulus_over(whole, by)) return whole[0] % divisor;
  return make_node(Op::floor_modulo, kIndex, {whole, divisor});
}

bool is_division(const Expr& atom) { return atom.op() == Op::floor_divide || atom.op() == Op::floor_modulo; }

auto terms_with_divisions(const Polynomial& sum) {
  return std::ranges::count_if(sum.terms(),
                               [](const Term& term) { return std::ranges::any_of(term.atoms, is_division); });
}

/// Finds `c * (x / d * d + x % d)` in the sum, for any multiplier `c`, and turns it back into `c * x`.
Expr rejoin_divisions(const Polynomial& sum) {
  const auto before = terms_with_divisions(sum);
  if (before < 2) return sum.to_expr();
  for (const Term& term : sum.terms()) {
    for (const Expr& atom : term.atoms) {
      if (atom.op() != Op::floor_modulo) continue;
      const Polynomial cofactor(exact_quotient(term, {.atoms = {atom}}).value_or(Term{}));
      const Polynomial multiple = cofactor * Polynomial(atom[0] / atom[1]) * Polynomial(atom[1]);
      const Polynomial rest = sum - Polynomial(term) - multiple;
      if (rest.terms().size() + multiple.terms().size() + 1 != sum.terms().size()) continue;
      const Polynomial joined = rest + (cofactor * Polynomial(atom[0]));
      if (terms_with_divisions(joined) < before) return rejoin_divisions(joined);
    }
  }
  return sum.to_expr();
}

Expr divide(Op op, const Expr& dividend, const Expr& divisor) {
  const bool wants_quotient = op == Op::floor_divide;
  if (divisor.as_int() == 0) return 0;
  if (divisor.as_int().value_or(1) < 0)
    return wants_quotient ? -dividend / -divisor : -(-dividend % -divisor);
  return wants_quotient ? floor_divide(dividend, divisor) : floor_modulo(dividend, divisor);
}

std::optional<Expr> compare(Op op, const Expr& left, const Expr& right) {
  const Polynomial excess = Polynomial(right) - Polynomial(left);
  const auto at_least = [&](int64_t bound) { return is_non_negative(excess - constant(bound)); };
  const auto at_most = [&](int64_t bound) { return is_non_negative(constant(bound) - excess); };
  switch (op) {
    case Op::min: return at_least(0) ? left : at_most(0) ? std::optional(right) : std::nullopt;
    case Op::max: return at_least(0) ? right : at_most(0) ? std::optional(left) : std::nullopt;
    case Op::less:
      if (at_least(1) || at_most(0)) return boolean(at_least(1));
      return std::nullopt;
    default:
      if (excess.is_zero() || at_least(1) || at_most(-1)) return boolean(excess.is_zero());
      return std::nullopt;
  }
}

/// Rewrites `q * f + r < n * f` as `q < n` when 0 <= r < f, for the vector widths f = 8 and f = 4. All the
/// components of a vector then share one bounds test. Returns nothing if the comparison has another form.
std::optional<Expr> compare_in_units(const Expr& left, const Expr& right) {
  const Polynomial sum = Polynomial(left) - Polynomial(right);
  for (const int64_t unit : {8, 4}) {
    const Division division = divide_terms(sum, constant(unit));
    if (division.quotient.to_expr().axes() == 0 || !is_below(division.rest, constant(unit))) continue;
    Polynomial varying;
    for (const Term& term : division.quotient.terms()) {
      if (!std::ranges::all_of(term.atoms, &Expr::is_dimension)) varying.add(term);
    }
    return less(varying.to_expr(), (varying - division.quotient).to_expr());
  }
  return std::nullopt;
}

}  // namespace

std::optional<Expr> simplify_index(Op op, const std::vector<Expr>& operands) {
  const Expr& a = operands.front();
  const Expr& b = operands.back();
  switch (op) {
    case Op::add: return rejoin_divisions(Polynomial(a) + Polynomial(b));
    case Op::subtract: return rejoin_divisions(Polynomial(a) - Polynomial(b));
    case Op::multiply: return (Polynomial(a) * Polynomial(b)).to_expr();
    case Op::negate: return (Polynomial() - Polynomial(a)).to_expr();
    case Op::abs: return max(a, -a);
    case Op::floor_divide:
    case Op::floor_modulo: return divide(op, a, b);
    case Op::less_equal: return !less(b, a);
    case Op::less:
      if (auto decided = compare(op, a, b)) return decided;
      return compare_in_units(a, b);
    case Op::min:
    case Op::max:
    case Op::equal: return compare(op, a, b);
    default: return std::nullopt;
  }
}

}  // namespace pumice::expr
