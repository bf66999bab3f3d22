// How types, literals and operations are written in GLSL, given the helpers of shaders/prelude.glsl.
//
// Floats of up to 32 bits are `float`, indices and signed integers up to 32 bits `int`, unsigned ones `uint`,
// and 64-bit integers a `uvec2` of the low and the high word. So only float64 needs an optional feature.
#pragma once

#include "expr/expr.hpp"

namespace pumice::codegen {

bool is_two_words(expr::Type type);

std::string glsl_type(expr::Type type);
std::string glsl_literal(const expr::Expr& literal);
/// The element that lies in a `uint` from the bit `offset` on, or that fills a `uvec2`.
std::string glsl_from_bits(ElementType type, const std::string& word, const std::string& offset = "0");
/// The reverse, as a `uint` whose spare bits are zero, or a `uvec2`.
std::string glsl_to_bits(ElementType type, const std::string& value);
/// A cast or any operation after it, on operands that are already names or literals.
std::string glsl_operation(const expr::Expr& node, const std::vector<std::string>& operands);

}  // namespace pumice::codegen
