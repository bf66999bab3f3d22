// How types, literals and operations are written in GLSL, given the helpers of shaders/prelude.glsl.
//
// Floats of up to 32 bits are `float`. Indices and signed integers of up to 32 bits are `int`, and unsigned
// ones `uint`. A 64-bit integer is a `uvec2` of its low and high words. So only float64 needs an optional
// feature of the device.
#pragma once

#include "expr/expr.hpp"

namespace pumice::codegen {

/// Whether the type is a 64-bit integer.
bool is_two_words(expr::Type type);

std::string glsl_type(expr::Type type);
std::string glsl_literal(const expr::Expr& literal);
/// Decodes the element that starts at the bit `offset` of a `uint`. For a 64-bit type, `word` is a `uvec2`.
std::string glsl_from_bits(ElementType type, const std::string& word, const std::string& offset = "0");
/// Encodes an element into the low bits of a `uint` whose other bits are zero, or into a `uvec2`.
std::string glsl_to_bits(ElementType type, const std::string& value);
/// Prints the operation of a node that is no literal, name or load. Its operands must already be names or
/// literals.
std::string glsl_operation(const expr::Expr& node, const std::vector<std::string>& operands);

}  // namespace pumice::codegen
