// The hash behind all random numbers.
#pragma once

#include "onnx/ops/common.hpp"

namespace pumice::onnx::ops {

/// A uniform random float32 strictly between 0 and 1, computed by hashing the uint32 `seed` with the index
/// `position`.
Expr uniform_at(const Expr& seed, const Expr& position);

}  // namespace pumice::onnx::ops
