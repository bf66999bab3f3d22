// The element conversion of Cast, which QuantizeLinear also uses for float types of 8 bits and fewer.
#pragma once

#include "onnx/ops/common.hpp"

namespace pumice::onnx::ops {

/// Converts `value` to `type` as the Cast operator does, following the node's attributes `saturate` and
/// `round_mode`.
Expr cast_as_node_says(const NodeView& node, ElementType type, const Expr& value);

}  // namespace pumice::onnx::ops
