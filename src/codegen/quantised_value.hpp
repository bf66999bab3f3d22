// Recognises a dequantised weight, so that CodeBlock can unpack it without converting integers to floats,
// which many GPUs do at a quarter of their speed or less.
//
// The integer's bits are put into the mantissa of a float whose lowest bit there is worth 1. Subtracting that
// float's own value then leaves the integer, exactly. In float16 this works on two weights at a time.
//
//   before:  (float(bitfieldExtract(word, 4, 4)) - 8.0) * scale
//   after:   (uintBitsToFloat(word & 0xf0 ^ 0x49000000) - 524296.0) * scale
#pragma once

#include "expr/expr.hpp"

namespace pumice::codegen {

/// The value (field - zero) * scale.
struct QuantisedValue {
  /// Loads an integer of 2, 4 or 8 bits.
  expr::Expr field;
  /// A float32 that is a whole number from -255 to 255.
  expr::Expr zero;
  /// Absent for 1.
  std::optional<expr::Expr> scale{};
};

std::optional<QuantisedValue> as_quantised_value(const expr::Expr& value);

/// Strips casts among float32, float16 and bfloat16. They do nothing, as a shader holds all three as float32.
expr::Expr without_float_casts(const expr::Expr& value);

}  // namespace pumice::codegen
