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

}  // namespace pumice::onnx::ops
