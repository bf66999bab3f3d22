// Recognises an expression that dequantises a small integer, so that later stages can work on the integer.
#pragma once

#include "expr/expr.hpp"

namespace pumice::passes {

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

/// Whether field - zero fits int8, whatever the two load.
bool fits_int8(const QuantisedValue& value);

/// An operand of a matmul that is an int8 times a float32 scale, where the scale is the same for each
/// `target::kScaledBlock` elements along K.
struct BlockScaled {
  expr::Expr integer;
  expr::Expr scale;
};

/// `k` is the matmul's only K axis.
std::optional<BlockScaled> as_block_scaled(const expr::Expr& operand, const expr::Expr& k);

/// Strips casts among float32, float16 and bfloat16. They do nothing, as a shader holds all three as float32.
expr::Expr without_float_casts(const expr::Expr& value);

}  // namespace pumice::passes
