#include "onnx/ops/linear_recurrence.hpp"

#include "onnx/ops/rows.hpp"

namespace pumice::onnx::ops {
namespace {

Tensor state_after_token(const LinearOperands& x, const Tensor& state, const Expr& token) {
  const auto key = [&](const Indices& at) {
    return x.keys({at[0], shared_head(x.keys, at[1], x.state_heads()), token, at[2]});
  };
  const Tensor decayed = ir::map(state.shape(), [&](const Indices& at) {
    return x.decays ? state(at) * exp((*x.decays)(part({at[0], at[1], token, at[2]}, 0, x.decays->rank())))
                    : state(at);
  });
  // `recalled` is the value that the state already predicts for this token's key. The delta rule adds only
  // the difference between the token's value and that prediction to the state.
  const Rows by_value(state.shape(), {2});
  const Tensor recalled =
      by_value.reduce(Reducer::sum, [&](const Indices& at) { return decayed(at) * key(at); });
  return ir::map(state.shape(), [&](const Indices& at) {
    Expr update = x.values({at[0], at[1], token, at[3]});
    if (x.rates) update = (update - recalled(by_value.row_of(at))) * (*x.rates)({at[0], at[1], token});
    return decayed(at) + (key(at) * update);
  });
}

/// Multiplies a token's query by the state after that token, giving [batch, head, value feature].
Tensor output_of_token(const LinearOperands& x, const Tensor& state, const Expr& token) {
  const Shape& shape = state.shape();
  const Expr heads = x.output_heads();
  return ir::reduce(Reducer::sum, {shape[0], heads, shape[3]}, {shape[2]},
                    [&](const Indices& at, const Indices& over) {
                      return x.queries({at[0], shared_head(x.queries, at[1], heads), token, over[0]}) *
                             state({at[0], shared_head(state, at[1], heads), over[0], at[2]});
                    });
}

Tensor with_leading_axis(const Tensor& x) { return ir::reshape(x, joined({{1}, x.shape()})); }

}  // namespace

LinearResults linear_recurrence(NodeContext& node, const LinearOperands& operands, bool gives_all_states) {
  // A decoder's step needs no recurrence, so its kernels can fuse with those of the layers around it.
  if (node.decide(equal(operands.tokens(), 1))) {
    const Tensor state = state_after_token(operands, operands.initial_state, 0);
    return {transposed(with_leading_axis(output_of_token(operands, state, 0)), {1, 2, 0, 3}), state,
            with_leading_axis(state)};
  }
  // With fewer tokens, the dispatches that prepare the chunks would outnumber those that they save.
  constexpr int64_t kFewestTokensForChunks = 16;
  const bool suits_chunks = !gives_all_states && (!operands.decays || operands.decays->rank() == 3);
  if (suits_chunks && node.decide(less_equal(kFewestTokensForChunks, operands.tokens())))
    return chunked_linear_recurrence(operands);

  const auto take_token = [&](const std::vector<Tensor>& states, const Expr& token) {
    const Tensor state = state_after_token(operands, states.front(), token);
    ir::StepResults results{{state}, {output_of_token(operands, state, token)}};
    if (gives_all_states) results.collected.push_back(state);
    return results;
  };
  const auto [last, by_token] = ir::recur({operands.initial_state}, operands.tokens(), take_token);
  return {transposed(by_token.front(), {1, 2, 0, 3}), last.front(),
          gives_all_states ? std::optional(by_token.back()) : std::nullopt};
}

}  // namespace pumice::onnx::ops
