// The steps that all attention operators share. Unless stated otherwise, tensors have the shape [batch, head,
// position, feature].
#pragma once

#include "onnx/ops/rows.hpp"

namespace pumice::onnx::ops {

/// `split_heads` turns [batch, position, heads * features] into [batch, head, position, feature], and
/// `merged_heads` is its inverse.
Tensor split_heads(NodeContext& node, const Tensor& x, int64_t heads);
Tensor merged_heads(const Tensor& x);
/// The slice of `count` elements along the last axis of `x`, beginning at index `first`.
Tensor features(const Tensor& x, const Expr& first, const Expr& count);

struct Rotation {
  /// The cosines and sines of a rotary embedding, each of shape [batch, position, features / 2].
  Tensor cosines;
  Tensor sines;
  /// How many of each head's leading features are rotated. The remaining features are unchanged.
  Expr features;
  bool interleaves;
};
Tensor rotated(NodeContext& node, const Tensor& x, const Rotation& rotation);

/// Concatenates the cache `past` and `x` along the position axis (axis 2). Returns `x` if there is no past.
Tensor after_past(NodeContext& node, const std::optional<Tensor>& past, const Tensor& x);

/// The matmul of the queries with the transposed keys, multiplied by `scale`, which defaults to 1 /
/// sqrt(features per head). The result is float32 or wider. Several query heads may share one key head.
Tensor attention_scores(NodeContext& node, const Tensor& queries, const Tensor& keys,
                        std::optional<double> scale);
Tensor weighted_values(NodeContext& node, const Tensor& weights, const Tensor& values);

inline Expr masked(const Expr& score, const Expr& is_seen) {
  return select(is_seen, score, expr::lowest(score.type()));
}

}  // namespace pumice::onnx::ops
