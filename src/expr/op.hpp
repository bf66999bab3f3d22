// The scalar types and operations, and what each operation computes.
#pragma once

#include <cstdint>
#include <pumice/value.hpp>
#include <span>
#include <string_view>

namespace pumice::expr {

/// An element type, or `kIndex`: a signed integer that never wraps and is promised to fit 32 bits wherever
/// it depends on an axis. Dimensions and indices have that type; int64 data keeps all its 64 bits.
struct Type {
  constexpr Type(ElementType element, bool is_index = false) : element(element), is_index(is_index) {}
  bool operator==(const Type&) const = default;

  ElementType element;
  bool is_index;
};

inline constexpr Type kIndex(ElementType::int64, true);

bool is_float(Type type);
std::string_view to_string(Type type);

/// `real` for float types; `integer` for the rest, with booleans as 0 or 1 and uint64 as its bit pattern.
union Scalar {
  int64_t integer;
  double real;
};

/// Maths on float16 and bfloat16 is done, and its results are kept, in float32. A cast to one of them does
/// not round either: only `round_to_type` and a store do. On a GPU the functions of floats are good to a few
/// units in the last place unless marked exact.
enum class Op : uint8_t {
  literal,
  symbol,  // The operand is the example value.
  axis,    // The operand is the extent.
  variable,
  load,  // The operands are the indices.
  cast,
  bit_cast,
  select,
  // Any number. Integers wrap, and division of an integer by zero gives zero.
  add,
  subtract,
  multiply,
  divide,          // Integers truncate.
  divide_exactly,  // The same, but a float is correctly rounded on a GPU too, which takes longer.
  remainder,       // Has the sign of the dividend, as C's % and fmod.
  power,
  min,  // min and max give NaN if either operand is NaN.
  max,
  negate,
  abs,
  // Integers.
  floor_divide,
  floor_modulo,  // Has the sign of the divisor.
  bit_and,
  bit_or,
  bit_xor,
  shift_left,  // Shifts are for unsigned integers, and give 0 from the type's width on.
  shift_right,
  // Comparisons.
  less,
  less_equal,
  equal,
  is_nan,
  // Booleans.
  logical_and,
  logical_or,
  logical_not,
  // Floats.
  floor,
  ceil,
  round,          // Ties go to even.
  round_to_type,  // To the nearest float16 or bfloat16, whichever is the type; ties go to even.
  sqrt,           // Exact in float32.
  exp,
  expm1,
  log,
  log1p,
  tanh,
  erf,
  atan,
  sin,
  cos,
};

inline constexpr size_t kOpCount = static_cast<size_t>(Op::cos) + 1;

std::string_view to_string(Op op);
/// For `cast` and every operation after it.
size_t operand_count(Op op);
bool gives_boolean(Op op);

/// Computes `results[i] = op(operands[0][i], ...)` for `cast` and every operation after it.
/// `type` is the result's, and `operand_type` that of the last operand. Folding and the evaluator share it.
void compute(Op op, Type type, Type operand_type, std::span<const Scalar* const> operands,
             std::span<Scalar> results);

}  // namespace pumice::expr
