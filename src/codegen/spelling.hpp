// How types, literals and operations are written in GLSL, given the helpers of shaders/prelude.glsl.
//
// Floats are `float`, indices and signed integers up to 32 bits `int`, unsigned ones `uint`, and 64-bit
// integers a `uvec2` of the low and the high word. So no shader needs an optional feature for its types.
#pragma once

#include "expr/expr.hpp"

namespace pumice::codegen {

bool is_two_words(expr::Type type);

/// Throws UnsupportedError for float64.
std::string glsl_type(expr::Type type);
std::string glsl_literal(const expr::Expr& literal);
/// A cast, a select, or any operation after them, on operands that are already names or literals.
std::string glsl_operation(const expr::Expr& node, const std::vector<std::string>& operands);

}  // namespace pumice::codegen
