#include "passes/quantised_value.hpp"

#include <cmath>

#include "expr/walk.hpp"
#include "support/element_type.hpp"
#include "target/matrix_unit.hpp"

namespace pumice::passes {
namespace {

using expr::Expr;
using expr::Op;

bool is_held_as_float32(expr::Type type) {
  return type == ElementType::float32 || is_16_bit_float(type.element);
}

bool is_cast_of_small_integer(const Expr& value) {
  return value.op() == Op::cast && is_held_as_float32(value.type()) && !value[0].type().is_index &&
         is_integer(value[0].type().element) && bit_size(value[0].type().element) <= 8;
}

bool is_small_whole_number(const Expr& value) {
  const std::optional<double> literal = value.as_float();
  return literal ? std::abs(*literal) <= 255 && std::trunc(*literal) == *literal
                 : is_cast_of_small_integer(value);
}

std::optional<QuantisedValue> as_unscaled(const Expr& value) {
  const bool has_zero = value.op() == Op::subtract;
  const Expr field = without_float_casts(has_zero ? value[0] : value);
  const Expr zero = has_zero ? without_float_casts(value[1]) : expr::literal(ElementType::float32, 0);
  if (!is_cast_of_small_integer(field) || field[0].op() != Op::load || !is_small_whole_number(zero))
    return std::nullopt;
  return QuantisedValue{field[0], expr::cast(ElementType::float32, zero)};
}

/// The values that an operand of `as_unscaled` can have.
expr::Interval range_of_whole_number(const Expr& value) {
  if (const std::optional<double> literal = value.as_float())
    return {static_cast<int64_t>(*literal), static_cast<int64_t>(*literal)};
  if (value.op() == Op::cast && is_float(value.type())) return range_of_whole_number(value[0]);
  const ElementType type = value.type().element;
  const int64_t count = int64_t{1} << bit_size(type);
  return is_signed(type) ? expr::Interval{-count / 2, (count / 2) - 1} : expr::Interval{0, count - 1};
}

}  // namespace

Expr without_float_casts(const Expr& value) {
  const bool is_skipped =
      value.op() == Op::cast && is_held_as_float32(value.type()) && is_held_as_float32(value[0].type());
  return is_skipped ? without_float_casts(value[0]) : value;
}

std::optional<QuantisedValue> as_quantised_value(const Expr& value) {
  if (!is_held_as_float32(value.type())) return std::nullopt;
  if (value.op() != Op::multiply) return as_unscaled(value);
  std::optional<QuantisedValue> found = as_unscaled(without_float_casts(value[0]));
  if (found) found->scale = without_float_casts(value[1]);
  return found;
}

bool fits_int8(const QuantisedValue& value) {
  const expr::Interval field = range_of_whole_number(value.field);
  const expr::Interval zero = range_of_whole_number(value.zero);
  return field.low - zero.high >= INT8_MIN && field.high - zero.low <= INT8_MAX;
}

std::optional<BlockScaled> as_block_scaled(const Expr& operand, const Expr& k) {
  using enum ElementType;
  using target::kScaledBlock;
  const std::optional<QuantisedValue> value = as_quantised_value(without_float_casts(operand));
  if (!value || !fits_int8(*value)) return std::nullopt;
  const Expr scale = expr::cast(float32, value->scale.value_or(expr::literal(float32, 1)));
  const Expr block = expr::axis(static_cast<int>(k.payload().integer), ceil_div(k[0], kScaledBlock));
  const Expr within = expr::axis(expr::kMostAxes - 1, kScaledBlock);
  if ((expr::substitute(scale, k, (block * kScaledBlock) + within).axes() & within.axes()) != 0)
    return std::nullopt;
  const bool is_bare = value->field.type() == int8 && value->zero.as_float() == 0.0;
  return BlockScaled{
      is_bare ? value->field : expr::cast(int8, expr::cast(float32, value->field) - value->zero), scale};
}

}  // namespace pumice::passes
