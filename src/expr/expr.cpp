// The functions that build expressions, and simplify them as they do. Simplification preserves NaN and the
// sign of zero. Only the rules for powers, erf and tanh may change how a result is rounded.
#include "expr/expr.hpp"

#include <algorithm>
#include <cmath>
#include <limits>
#include <unordered_map>

#include "expr/node.hpp"
#include "expr/simplify_index.hpp"
#include "support/element_type.hpp"
#include "support/fail.hpp"
#include "support/float_format.hpp"

namespace pumice::expr {
namespace {

bool is_literal(const Expr& value) { return value.op() == Op::literal; }

bool is_literal_of(const Expr& value, int64_t number) {
  return value.as_int() == number || value.as_float() == static_cast<double>(number);
}

Expr fold(Op op, Type type, const std::vector<Expr>& operands) {
  return {type, computed(op, type, operands, std::mem_fn(&Expr::payload))};
}

/// If the operands' types differ, converts the operand that is an untyped literal (the 1 in `x + 1`) to the
/// type of the other operand. Any other mismatch is an internal error.
void unify_types(Op op, Expr& a, Expr& b) {
  if (a.type() == b.type()) return;
  const auto adapts_to = [](const Expr& value, Type other) {
    return is_literal(value) &&
           (value.type() == kIndex || (value.type() == ElementType::float64 && is_float(other)));
  };
  if (adapts_to(b, a.type())) {
    b = literal(a.type(), b);
  } else if (adapts_to(a, b.type())) {
    a = literal(b.type(), a);
  } else {
    fail<InternalError>("{} of a {} and a {}", op, a.type(), b.type());
  }
}

bool fits_32_bits(const Expr& value) {
  return value.bounds().low >= INT32_MIN && value.bounds().high <= INT32_MAX;
}

/// Rewrites `value` as an expression of the index type, if `value` is integer arithmetic on indices and the
/// rewrite cannot change its result; otherwise returns nothing. This turns a model's int64 shape arithmetic
/// back into dimensions. `done` caches the operands that have been rewritten.
std::optional<Expr> as_exact_index(const Expr& value, std::unordered_map<Expr, Expr>& done) {
  if (value.uses_data()) return std::nullopt;
  if (value.type() == kIndex) return value;
  const bool is_wide_dimension = value.type() == ElementType::int64 && value.is_dimension();
  if (!is_wide_dimension && !(is_integer(value.type().element) && fits_32_bits(value))) return std::nullopt;
  if (is_literal(value))
    return fits_32_bits(value) ? std::optional<Expr>(value.payload().integer) : std::nullopt;
  // Interval analysis reports the whole range of a type whenever a value may have wrapped. Indices never
  // wrap, so a value with those bounds cannot be rewritten as an index.
  const Interval whole = range_of(value.type());
  if (!is_wide_dimension && value.bounds().low == whole.low && value.bounds().high == whole.high)
    return std::nullopt;

  std::vector<Expr> operands;
  for (const Expr& operand : value.operands()) {
    const bool is_condition = value.op() == Op::select && operands.empty();
    if (!is_condition && !done.contains(operand)) {
      const auto index = as_exact_index(operand, done);
      if (!index) return std::nullopt;
      done.emplace(operand, *index);
    }
    operands.push_back(is_condition ? operand : done.at(operand));
  }
  const auto are_non_negative = [&] {
    return operands[0].bounds().low >= 0 && operands[1].bounds().low >= 0;
  };
  switch (value.op()) {
    case Op::cast: return operands[0];
    case Op::divide:
    case Op::floor_divide:
      return are_non_negative() ? std::optional(operands[0] / operands[1]) : std::nullopt;
    case Op::remainder:
    case Op::floor_modulo:
      return are_non_negative() ? std::optional(operands[0] % operands[1]) : std::nullopt;
    case Op::select:
    case Op::add:
    case Op::subtract:
    case Op::multiply:
    case Op::min:
    case Op::max:
    case Op::negate:
    case Op::abs: return apply(value.op(), operands);
    default: return std::nullopt;
  }
}

std::optional<Expr> as_exact_index(const Expr& value) {
  std::unordered_map<Expr, Expr> done;
  return as_exact_index(value, done);
}

std::optional<Expr> simplify_select(const Expr& condition, const Expr& if_true, const Expr& if_false) {
  if (is_literal(condition)) return condition.as_int() != 0 ? if_true : if_false;
  if (if_true == if_false) return if_true;
  if (condition.op() == Op::logical_not) return select(condition[0], if_false, if_true);
  if (if_true.op() == Op::select && if_true[2] == if_false) {
    return select(condition && if_true[0], if_true[1], if_false);
  }
  return std::nullopt;
}

std::optional<Expr> simplify_logic(Op op, const Expr& a, const Expr& b) {
  if (op == Op::logical_not) return a.op() == Op::logical_not ? std::optional(a[0]) : std::nullopt;
  const int64_t neutral = op == Op::logical_and ? 1 : 0;
  if (is_literal(a)) return a.as_int() == neutral ? b : a;
  if (is_literal(b)) return b.as_int() == neutral ? a : b;
  return a == b ? std::optional(a) : std::nullopt;
}

/// Simplifies a comparison, min or max of integers in two cases: both operands can be rewritten as indices,
/// which have a stronger simplifier, or the operands' ranges do not overlap, which decides the result.
std::optional<Expr> simplify_integer_order(Op op, const Expr& a, const Expr& b) {
  const auto a_index = as_exact_index(a);
  const auto b_index = as_exact_index(b);
  if (a_index && b_index) {
    const Expr on_indices = apply(op, {*a_index, *b_index});
    return gives_boolean(op) ? on_indices : cast(a.type(), on_indices);
  }
  const bool a_is_less = a.bounds().high < b.bounds().low;
  if (!a_is_less && b.bounds().high >= a.bounds().low) return std::nullopt;
  if (gives_boolean(op)) return boolean(op != Op::equal && a_is_less);
  return (op == Op::min) == a_is_less ? a : b;
}

/// Turns powers with the exponent 1, 2 or 3 into multiplications, which are far cheaper than `pow` and are
/// also correct for a negative base.
std::optional<Expr> simplify_power(const Expr& base, const Expr& exponent) {
  if (is_literal_of(exponent, 1)) return base;
  if (is_literal_of(exponent, 2)) return base * base;
  if (is_literal_of(exponent, 3)) return base * base * base;
  return std::nullopt;
}

/// Replaces a correctly rounded division by a cheaper operation with the same result. Ordinary division of
/// integers is already exact. Division by a float power of two becomes multiplication by its reciprocal,
/// provided that the reciprocal is representable too.
std::optional<Expr> simplify_exact_division(const Expr& a, const Expr& b) {
  int exponent = 0;
  const bool is_power_of_two =
      std::frexp(b.as_float().value_or(0), &exponent) == 0.5 && std::abs(exponent) < 100;
  if (is_power_of_two) return a * (1 / b.payload().real);
  return is_float(a.type()) ? std::nullopt : std::optional(a / b);
}

std::optional<Expr> simplify(Op op, const std::vector<Expr>& operands) {
  const Expr& a = operands.front();
  const Expr& b = operands.back();
  if (op == Op::select) return simplify_select(a, operands[1], b);
  if (op == Op::divide_exactly) return simplify_exact_division(a, b);
  if (a.type() == kIndex) return simplify_index(op, operands);
  const bool on_floats = is_float(a.type());
  switch (op) {
    case Op::logical_and:
    case Op::logical_or:
    case Op::logical_not: return simplify_logic(op, a, b);
    case Op::less:
    case Op::less_equal:
    case Op::equal:
    case Op::min:
    case Op::max: return on_floats ? std::nullopt : simplify_integer_order(op, a, b);
    case Op::round_to_type: return a.op() == op ? std::optional(a) : std::nullopt;
    case Op::power: return simplify_power(a, b);
    case Op::erf:
    case Op::tanh:
      // erf and tanh are inexact themselves and do not magnify an error in their argument, so a correctly
      // rounded division in the argument can become an ordinary, faster division.
      return a.op() == Op::divide_exactly ? std::optional(apply(op, {a[0] / a[1]})) : std::nullopt;
    case Op::multiply:
      if (is_literal_of(a, 1)) return b;
      [[fallthrough]];
    case Op::divide: return is_literal_of(b, 1) ? std::optional(a) : std::nullopt;
    case Op::add:
    case Op::subtract: return b.as_int() == 0 ? std::optional(a) : std::nullopt;
    default: return std::nullopt;
  }
}

}  // namespace

Expr apply(Op op, std::vector<Expr> operands) {
  ensure(op >= Op::select && operands.size() == operand_count(op), "apply gets an operation");
  if (op == Op::select) ensure(operands[0].type() == ElementType::boolean, "a condition is a boolean");
  if (operands.size() > 1) unify_types(op, operands[operands.size() - 2], operands.back());
  const Type type = gives_boolean(op) ? ElementType::boolean : operands.back().type();
  if (op == Op::is_nan && !is_float(operands[0].type())) return boolean(false);
  if (std::ranges::all_of(operands, is_literal)) return fold(op, type, operands);
  if (auto simpler = simplify(op, operands)) return *simpler;
  return make_node(op, type, std::move(operands));
}

Expr cast(Type type, const Expr& value) {
  if (value.type() == type) return value;
  if (is_literal(value)) return fold(Op::cast, type, {value});
  if (type == kIndex) {
    if (auto index = as_exact_index(value)) return *index;
  }
  // `cast(type, cast(int64, index))` becomes `cast(type, index)`. The exception is a cast to a float of a
  // dimension that may exceed 32 bits: shaders hold indices in 32 bits, so the direct cast would lose the
  // dimension's upper bits.
  if (value.op() == Op::cast && value.type() == ElementType::int64 && value[0].type() == kIndex &&
      (!is_float(type) || !value.is_dimension() || fits_32_bits(value[0]))) {
    return cast(type, value[0]);
  }
  return make_node(Op::cast, type, {value});
}

Expr rounding_cast(Type type, const Expr& value) {
  return is_16_bit_float(type.element) ? apply(Op::round_to_type, {cast(type, value)}) : cast(type, value);
}

Expr bit_cast(ElementType type, const Expr& value) {
  ensure(!value.type().is_index && bit_size(type) == bit_size(value.type().element),
         "a bit cast keeps the width");
  if (value.type() == type) return value;
  if (is_literal(value)) return fold(Op::bit_cast, type, {value});
  if (value.op() == Op::bit_cast && value.type() != ElementType::boolean) return bit_cast(type, value[0]);
  return make_node(Op::bit_cast, type, {value});
}

Expr literal(Type type, const Expr& value) {
  ensure(is_literal(value), "the value is a literal");
  if (is_16_bit_float(type.element)) return {type, cast(ElementType::float32, value).payload()};
  return cast(type, value);
}

Expr boolean(bool value) { return {ElementType::boolean, Scalar{.integer = value ? 1 : 0}}; }

Expr lowest(Type type) {
  if (type == ElementType::boolean) return boolean(false);
  if (type == ElementType::float8e8m0) return literal(type, 0);
  return is_float(type) ? -highest(type) : literal(type, -std::numeric_limits<double>::infinity());
}

Expr highest(Type type) {
  const bool is_bounded = is_float(type) && !has_infinity(type.element);
  return literal(type, is_bounded ? largest_finite(type.element) : std::numeric_limits<double>::infinity());
}

Expr operator+(const Expr& a, const Expr& b) { return apply(Op::add, {a, b}); }
Expr operator-(const Expr& a, const Expr& b) { return apply(Op::subtract, {a, b}); }
Expr operator*(const Expr& a, const Expr& b) { return apply(Op::multiply, {a, b}); }
Expr operator-(const Expr& a) { return apply(Op::negate, {a}); }
Expr operator&&(const Expr& a, const Expr& b) { return apply(Op::logical_and, {a, b}); }
Expr operator||(const Expr& a, const Expr& b) { return apply(Op::logical_or, {a, b}); }
Expr operator!(const Expr& a) { return apply(Op::logical_not, {a}); }

Expr operator/(const Expr& a, const Expr& b) {
  return apply(a.type() == kIndex && b.type() == kIndex ? Op::floor_divide : Op::divide, {a, b});
}

Expr operator%(const Expr& a, const Expr& b) {
  return apply(a.type() == kIndex && b.type() == kIndex ? Op::floor_modulo : Op::remainder, {a, b});
}

Expr min(const Expr& a, const Expr& b) { return apply(Op::min, {a, b}); }
Expr max(const Expr& a, const Expr& b) { return apply(Op::max, {a, b}); }
Expr clamp(const Expr& value, const Expr& low, const Expr& high) { return min(max(value, low), high); }
Expr less(const Expr& a, const Expr& b) { return apply(Op::less, {a, b}); }
Expr less_equal(const Expr& a, const Expr& b) { return apply(Op::less_equal, {a, b}); }
Expr equal(const Expr& a, const Expr& b) { return apply(Op::equal, {a, b}); }

Expr select(const Expr& condition, const Expr& if_true, const Expr& if_false) {
  return apply(Op::select, {condition, if_true, if_false});
}

Expr ceil_div(const Expr& a, const Expr& b) { return (a + b - 1) / b; }
Expr round_up(const Expr& a, const Expr& multiple) { return ceil_div(a, multiple) * multiple; }
Expr in_range(const Expr& index, const Expr& extent) { return less_equal(0, index) && less(index, extent); }

Expr product(std::span<const Expr> factors) {
  Expr result = 1;
  for (const Expr& factor : factors) result = result * factor;
  return result;
}

bool proven(const Expr& condition) { return condition.as_int() == 1; }

}  // namespace pumice::expr
