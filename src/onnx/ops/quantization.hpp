// The steps that quantised operators are made of.
//
// Most operators multiply the quantised values, minus their zero points, as float32. That is exact while the
// sums stay below 2^24, and lets those operators use the tiled matmul kernels.
#pragma once

#include "onnx/ops/common.hpp"

namespace pumice::onnx::ops {

inline constexpr Types kInt8s{int8, uint8};

/// A quantised tensor, whose real values are (integers - zero_point) * scale. `scale` and `zero_point`
/// broadcast to the shape of `integers`.
struct Quantized {
  Tensor integers;
  Tensor scale;
  std::optional<Tensor> zero_point;

  /// Takes the three tensors from the node's inputs at these positions. A scale or zero point with only one
  /// element is reshaped to rank 0.
  static Quantized of(NodeContext& node, size_t integers, size_t scale, size_t zero_point);
  /// Returns a copy in which a scale or zero point of rank 1 broadcasts along the axis of `integers` that has
  /// `trailing` axes after it.
  [[nodiscard]] Quantized along(size_t trailing) const;
};

/// The quantised values minus their zero point, as float32.
Tensor centred(NodeContext& node, const Quantized& x);
Tensor dequantized(NodeContext& node, const Quantized& x);
/// Finishes quantising `steps`, which are real values already divided by the scale: rounds them, adds the
/// zero point, and saturates to `type`.
Tensor rounded(NodeContext& node, const Tensor& steps, const std::optional<Tensor>& zero_point,
               ElementType type);
/// Quantises `real` to `type`, with the scale in the node's input `position` and the optional zero point in
/// the next input.
Tensor quantized(NodeContext& node, const Tensor& real, size_t position, ElementType type);
/// Quantises to uint8 with a scale and zero point computed from the data's range, as DynamicQuantizeLinear
/// does. Each index of the axes before `first_axis` gets its own scale and zero point.
Quantized quantized_by_range(NodeContext& node, const Tensor& real, size_t first_axis = 0);
/// The matmul of the real values that two quantised matrices stand for, as float32.
Tensor dequantized_matmul(NodeContext& node, const Quantized& a, const Quantized& b);

}  // namespace pumice::onnx::ops
