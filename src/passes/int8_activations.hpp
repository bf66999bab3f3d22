// Quantises the activations that are multiplied by block-quantised weights, so that the product can use int8
// dot products. Each 32 elements of a row get a scale, as in ONNX Runtime and llama.cpp.
//
//   before:  y[m, n] = sum(x[m, k] * w[k, n])
//   after:   scale[m, b] = max(abs(x[m, 32 * b + j])) / 127
//            code[m, k] = int8(round(x[m, k] / scale[m, k / 32]))
//            y[m, n] = sum(float(code[m, k]) * scale[m, k / 32] * w[k, n])
//
// The product stays an ordinary Contract of floats, so every schedule gives the right answer by dequantising.
// A block with a NaN or an infinity has such a scale too, and so the whole row of the result is not finite.
#pragma once

#include "ir/graph.hpp"
#include "passes/kernel.hpp"
#include "passes/quantised_value.hpp"
#include "target/compile_options.hpp"

namespace pumice::passes {

/// Rewrites the products with `Graph::weights_for_int8` that have at least `fewest_rows` rows in the run at
/// hand. 0 stands for none.
ir::Graph with_int8_activations(const ir::Graph& graph, int64_t fewest_rows,
                                const target::PrecisionPolicy& precision);

struct BlockScaledOperands {
  BlockScaled a;
  BlockScaled b;
};

/// Returns nothing unless the kernel is a Contraction of two block-scaled operands, of which A has a scale
/// for each block.
std::optional<BlockScaledOperands> block_scaled_operands(const Kernel& kernel);

}  // namespace pumice::passes
