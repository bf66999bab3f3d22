// Finds matmuls and convolutions of two quantised tensors, and makes them multiply the 8-bit values
// themselves. The scales and zero points are applied once to each result, not to each operand element.
//
//   before:  y = sum((float(a) - za) * sa * (float(b) - zb) * sb)
//   after:   y = float(sum(a * b) - za * sum(b) - zb * sum(a) + K * za * zb) * (sa * sb)
#pragma once

#include "ir/graph.hpp"

namespace pumice::passes {

/// Which of these matmuls the device has a fast int8 instruction for.
enum class Int8Matmuls : uint8_t { none, with_weights, all };

/// The matmuls that `in_int8` covers get int8 operands and int32 sums, as in the example above. The others
/// multiply `float(a) - za` by `float(b) - zb`. Float16 holds those differences exactly, so float16 matrix
/// units can take them at any precision setting. A matmul whose result is int32, as ConvInteger's is, must be
/// exact at any size. So it always gets int8 operands, which every device has a matrix unit for.
ir::Graph with_int8_matmuls(const ir::Graph& graph, Int8Matmuls in_int8);

/// Whether an operand is an int8 value that is widened to int32.
bool is_int8_operand(const ir::Expr& operand);
/// Whether an operand is the difference of two 8-bit integers, computed in float32.
bool is_int8_difference(const ir::Expr& operand);

}  // namespace pumice::passes
