// Computes 3x3 convolutions by Winograd's F(2x2, 3x3), which takes 16 multiplies for each 2x2 tile of outputs
// instead of 36. That pays on a GPU without cooperative matrices, where arithmetic and not memory limits a
// convolution with many channels.
//
//   before:  y = conv3x3(x, w)
//   after:   v = input_transform(x);  m[e] = matmul(v[e], weight_transform(w)[e]), e < 16;  y =
//   output_transform(m)
//
// `v` and `m` are four times as large as `x` and `y`, and are stored as float16. The host transforms the
// weights once, when it packs them.
#pragma once

#include "ir/graph.hpp"
#include "passes/kernel.hpp"
#include "target/compile_options.hpp"

namespace pumice::passes {

/// Which convolutions gain from the rewrite. Dynamic sizes count with their example values.
struct WinogradLimits {
  /// The least number of input channels, and of output channels. With 0, no convolution is rewritten.
  int64_t fewest_channels = 0;
  /// The least number of 2x2 tiles in the whole batch.
  int64_t fewest_tiles = 0;
  /// The most elements that `v` or `m` may have.
  int64_t most_elements = INT32_MAX / 4;
};

/// Rewrites the float32 convolutions with stride 1, no dilation, one group and constant float weights, if the
/// precision policy allows it. Returns the tensors `m`, for `KernelGraph::winograd_products`.
std::unordered_set<Tensor> use_winograd(ir::Graph& graph, const WinogradLimits& limits,
                                        const target::PrecisionPolicy& precision);

/// The tensors `v`, `x` and `y`, where `y` includes its epilogue. They are worth storing as float16, as the
/// operand and the result of a direct convolution are.
std::unordered_set<Tensor> tensors_around_winograd(const std::vector<Kernel>& kernels,
                                                   const std::unordered_set<Tensor>& products);

/// The position of the channel axis in each `v` and `x`.
std::unordered_map<Tensor, size_t> channels_of_winograd_inputs(const std::vector<Kernel>& kernels,
                                                               const std::unordered_set<Tensor>& products);

}  // namespace pumice::passes
