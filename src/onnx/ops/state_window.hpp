// The attribute state_window of com.microsoft's recurrent layers. If it is positive, the past and the present
// state have a further first axis, with the states after that many of the last tokens. A speculative decoder
// can then go back to any of them.
#pragma once

#include "onnx/ops/common.hpp"

namespace pumice::onnx::ops {

inline constexpr AttributeRule kStateWindow{"state_window", Kind::integer, "0|1|2|3|4|5|6|7|8"};

/// The newest state in the node's input `position`, which must have `shape`. Zeros if the input is absent.
Tensor past_state(NodeContext& node, size_t position, const Shape& shape);

/// A window of states of `shape`. `state_after` gives an element of the state after a token. The slots before
/// the first token hold zeros.
Tensor window_of_states(const NodeContext& node, const Shape& shape, const Expr& tokens,
                        const std::function<Expr(const Expr& token, const Indices& at)>& state_after);

}  // namespace pumice::onnx::ops
