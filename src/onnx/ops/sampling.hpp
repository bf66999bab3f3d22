// Reading between the elements of an axis.
#pragma once

#include "onnx/ops/common.hpp"

namespace pumice::onnx::ops {

/// One of the elements around a coordinate, which may lie outside the axis.
struct Tap {
  Expr index;
  Expr weight;
};

/// `which` is 0 or 1.
Tap linear_tap(const Expr& coordinate, const Expr& which);
/// Keys' kernel, for a distance from 0 to 2.
Expr cubic_weight(const Expr& distance, double a);
/// Mirrors an index into an axis: at its end elements if it aligns corners, and else beyond them.
Expr reflected(const Expr& index, const Expr& size, bool aligns_corners);

}  // namespace pumice::onnx::ops
