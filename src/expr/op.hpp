// The scalar types and operations, and what each operation computes.
#pragma once

#include <cstdint>
#include <pumice/value.hpp>
#include <span>
#include <string_view>

namespace pumice::expr {

/// The type of an expression: an element type, or the index type `kIndex`, which dimensions and indices have.
/// An index is a signed integer that never wraps, and the compiler may assume that it fits 32 bits if it
/// depends on a loop axis. Tensor data of type int64 is not an index, and keeps all its 64 bits.
struct Type {
  constexpr Type(ElementType element, bool is_index = false) : element(element), is_index(is_index) {}
  bool operator==(const Type&) const = default;

  ElementType element;
  bool is_index;
};

inline constexpr Type kIndex(ElementType::int64, true);

bool is_float(Type type);
std::string_view to_string(Type type);

/// One value of any type. Float types use `real`. All other types use `integer`, with booleans as 0 or 1 and
/// uint64 as its bit pattern.
union Scalar {
  int64_t integer;
  double real;
};

/// The operations of an expression. Arithmetic on float16 and bfloat16 is done in float32, and the results
/// keep float32's precision. A cast to either type does not round: only `round_to_type` and a store to memory
/// do. On a GPU, float functions are accurate to a few units in the last place unless marked exact.
enum class Op : uint8_t {
  literal,
  /// Its operand is the symbol's example value: its value in the run that is being compiled.
  symbol,
  axis,  // A loop index. Its operand is the loop's extent.
  variable,
  load,  // Reads a tensor. Its operands are the indices.
  cast,
  bit_cast,
  select,
  // Arithmetic on integers or floats. Integers wrap, and division of an integer by zero gives zero.
  add,
  subtract,
  multiply,
  divide,  // The quotient of integers is truncated toward zero.
  /// Like `divide`, but a float quotient is correctly rounded even on a GPU, which is slower.
  divide_exactly,
  remainder,  // Has the sign of the dividend, as C's % and fmod.
  power,
  min,  // min and max give NaN if either operand is NaN.
  max,
  negate,
  abs,
  // Operations on integers only.
  floor_divide,
  floor_modulo,  // Has the sign of the divisor.
  bit_and,
  bit_or,
  bit_xor,
  /// Both shifts are for unsigned integers, and give 0 if the distance is the type's width or more.
  shift_left,
  shift_right,
  // Comparisons.
  less,
  less_equal,
  equal,
  is_nan,
  // Operations on booleans only.
  logical_and,
  logical_or,
  logical_not,
  // Operations on floats only.
  floor,
  ceil,
  round,  // Ties go to even.
  /// Rounds to the nearest value of the operand's type, float16 or bfloat16; ties go to even.
  round_to_type,
  sqrt,  // Correctly rounded in float32.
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
/// The number of operands that `op` takes. Valid only for `cast` and the operations listed after it in `Op`.
size_t operand_count(Op op);
bool gives_boolean(Op op);

/// Computes `results[i] = op(operands[0][i], ...)`, for `cast` and the operations listed after it in `Op`.
/// `type` is the type of the result, and `operand_type` is the type of the last operand. Constant folding and
/// the reference evaluator both use this function.
void compute(Op op, Type type, Type operand_type, std::span<const Scalar* const> operands,
             std::span<Scalar> results);

}  // namespace pumice::expr
