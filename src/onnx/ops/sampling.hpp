// Helpers for interpolating between the elements of an axis.
#pragma once

#include "onnx/ops/common.hpp"

namespace pumice::onnx::ops {

/// One of the elements that an interpolation reads, with its weight. The index may lie outside the axis.
struct Tap {
  Expr index;
  Expr weight;
};

/// One of the two taps of a linear interpolation at `coordinate`: `which` is 0 for the element below the
/// coordinate, and 1 for the element above.
Tap linear_tap(const Expr& coordinate, const Expr& which);
/// The weight of Keys' cubic convolution filter with the parameter `a`, for a distance from 0 to 2.
Expr cubic_weight(const Expr& distance, double a);
/// Reflects an index that is out of range back into an axis of `size` elements. With `aligns_corners`, the
/// mirror lies on the end element, so -1 maps to 1. Otherwise it lies just beyond that element, so -1 maps to
/// 0.
Expr reflected(const Expr& index, const Expr& size, bool aligns_corners);

}  // namespace pumice::onnx::ops
