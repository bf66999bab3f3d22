#include "onnx/ops/state_window.hpp"

namespace pumice::onnx::ops {

Tensor past_state(NodeContext& node, size_t position, const Shape& shape) {
  if (!node.has_input(position)) return zeros_tensor(node.input(0).type(), shape);
  const Tensor& given = node.input(position);
  const int64_t window = node.integer("state_window");
  require_shape(node, given, window == 0 ? shape : joined({{window}, shape}),
                text("the input {}", node.input_name(position)));
  return ir::map(shape,
                 [&](const Indices& at) { return given(window == 0 ? at : joined({{window - 1}, at})); });
}

Tensor window_of_states(const NodeContext& node, const Shape& shape, const Expr& tokens,
                        const std::function<Expr(const Expr& token, const Indices& at)>& state_after) {
  const int64_t window = node.integer("state_window");
  return ir::map(joined({{window}, shape}), [&](const Indices& at) {
    const Expr token = tokens - window + at[0];
    return select(less(token, 0), 0, state_after(token, part(at, 1)));
  });
}

}  // namespace pumice::onnx::ops
