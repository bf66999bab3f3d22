// The steps that quantised operators are made of.
//
// Integers less their zero points are multiplied as float32, which is exact below 2^24 and uses the tiled
// kernels.
#pragma once

#include "onnx/ops/common.hpp"

namespace pumice::onnx::ops {

inline constexpr Types kBytes{int8, uint8};

/// A tensor of integers, and what they mean. The last two broadcast to the first.
struct Quantized {
  Tensor integers;
  Tensor scale;
  std::optional<Tensor> zero_point;

  /// From a node's inputs at these positions. A parameter with one element gets the rank 0.
  static Quantized of(NodeContext& node, size_t integers, size_t scale, size_t zero_point);
  /// Lines a list of parameters up with the axis that has `trailing` axes after it.
  [[nodiscard]] Quantized along(size_t trailing) const;
};

/// The integers less their zero point, as float32.
Tensor centred(NodeContext& node, const Quantized& x);
Tensor dequantized(NodeContext& node, const Quantized& x);
/// Rounds, adds the zero point, and saturates to `type`.
Tensor rounded(NodeContext& node, const Tensor& steps, const std::optional<Tensor>& zero_point,
               ElementType type);
/// By the scale and the optional zero point at `position` and after it.
Tensor quantized(NodeContext& node, const Tensor& real, size_t position, ElementType type);
/// As DynamicQuantizeLinear, with parameters of their own for each index of the axes before `first_axis`.
Quantized quantized_by_range(NodeContext& node, const Tensor& real, size_t first_axis = 0);
/// The product of the real matrices, as float32.
Tensor real_product(NodeContext& node, const Quantized& a, const Quantized& b);

}  // namespace pumice::onnx::ops
