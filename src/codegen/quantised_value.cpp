#include "codegen/quantised_value.hpp"

#include <cmath>

#include "support/element_type.hpp"

namespace pumice::codegen {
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

}  // namespace pumice::codegen
