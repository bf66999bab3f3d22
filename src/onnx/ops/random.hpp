// The hash behind all random numbers.
#pragma once

#include "onnx/ops/common.hpp"

namespace pumice::onnx::ops {

/// A float32 strictly between 0 and 1, from a uint32 and an index.
Expr uniform_at(const Expr& seed, const Expr& position);

}  // namespace pumice::onnx::ops
