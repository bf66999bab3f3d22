// The recurrence of linear attention, which keeps a matrix of fixed size in place of a KV cache:
//
//   state  = exp(decay) * state
//   state += key * transpose(rate * (value - transpose(state) * key))
//   output = transpose(state) * query
//
// Without rates, the second line adds just key * transpose(value).
#pragma once

#include "onnx/ops/common.hpp"

namespace pumice::onnx::ops {

/// All tensors are float32. The state has as many heads as the values. Several of its heads may share one
/// head of the keys or of the queries, or several heads of the queries may share one of its heads.
struct LinearOperands {
  /// Each is [batch, head, token, feature].
  Tensor queries;
  Tensor keys;
  Tensor values;
  /// [batch, head, key feature, value feature]
  Tensor initial_state;
  /// Logarithms, as [batch, head, token], or as [batch, head, token, key feature].
  std::optional<Tensor> decays;
  /// [batch, head, token]
  std::optional<Tensor> rates;

  [[nodiscard]] const Expr& tokens() const { return queries.shape()[2]; }
  [[nodiscard]] const Expr& state_heads() const { return values.shape()[1]; }
  [[nodiscard]] Expr output_heads() const { return max(queries.shape()[1], state_heads()); }
};

/// The head of `x` that serves `head`, which is one of `heads`.
inline Expr shared_head(const Tensor& x, const Expr& head, const Expr& heads) {
  return head / (heads / x.shape()[1]);
}

struct LinearResults {
  /// [batch, head, token, value feature]
  Tensor outputs;
  Tensor last_state;
  /// The state after each token, along a new first axis. Present only if it was asked for.
  std::optional<Tensor> all_states;
};

/// The numbers of heads must be literals.
LinearResults linear_recurrence(NodeContext& node, const LinearOperands& operands, bool gives_all_states);

/// The same results from a recurrence over chunks of tokens, whose work is matmuls. Each head must have one
/// decay for all its features.
LinearResults chunked_linear_recurrence(const LinearOperands& operands);

}  // namespace pumice::onnx::ops
