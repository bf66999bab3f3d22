// The KV cache of operators that are told where each sequence's new tokens go, such as GroupQueryAttention.
#pragma once

#include "onnx/ops/common.hpp"

namespace pumice::onnx::ops {

/// The tokens that one run adds to the sequences of a batch.
struct NewTokens {
  /// The number of new tokens in each sequence.
  Expr count;
  /// The length of the longest sequence, with its new tokens. The host knows it before the run.
  Expr total;
  /// Gives the position of a sequence's first new token, which may be loaded from data.
  std::function<Expr(const Expr& sequence)> start;
};

/// The updated KV cache, as [batch, head, position, feature]: `past`, with the new keys or values `added`
/// written after each sequence's tokens. If the past already has the capacity for all the tokens, as a buffer
/// preallocated to the maximum length does, the result has the same length as the past.
Tensor updated_cache(NodeContext& node, const std::optional<Tensor>& past, const Tensor& added,
                     const NewTokens& tokens);

/// `present` without the spare capacity of a preallocated `past`, so that attention spends no time on that.
Tensor slices_in_use(const Tensor& present, const std::optional<Tensor>& past, const Expr& total);

}  // namespace pumice::onnx::ops
