// Conversion to the floats of 8 bits and fewer, which quantisation shares with Cast.
#pragma once

#include "onnx/ops/common.hpp"

namespace pumice::onnx::ops {

/// As Cast does it, by the node's attributes `saturate` and `round_mode`.
Expr cast_as_node_says(const NodeView& node, ElementType type, const Expr& value);

}  // namespace pumice::onnx::ops
