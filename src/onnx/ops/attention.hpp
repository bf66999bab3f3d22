// The steps that all attention operators share. Tensors have the axes batch, head, position and feature.
#pragma once

#include "onnx/ops/rows.hpp"

namespace pumice::onnx::ops {

/// From [batch, position, heads * features], and back.
Tensor split_heads(NodeContext& node, const Tensor& x, int64_t heads);
Tensor merged_heads(const Tensor& x);
/// Some of the last axis.
Tensor features(const Tensor& x, const Expr& first, const Expr& count);

struct Rotation {
  /// As [batch, position, features / 2].
  Tensor cosines;
  Tensor sines;
  /// How many of a head's features turn.
  Expr features;
  bool interleaves;
};
Tensor rotated(NodeContext& node, const Tensor& x, const Rotation& rotation);

/// `past`, if there is one, and then `x`.
Tensor after_past(NodeContext& node, const std::optional<Tensor>& past, const Tensor& x);

/// The products of queries and keys, in float32 at least, times `scale` or else 1 over the root of the
/// features. Several heads of queries may share one of keys.
Tensor attention_scores(NodeContext& node, const Tensor& queries, const Tensor& keys,
                        std::optional<double> scale);
Tensor weighted_values(NodeContext& node, const Tensor& weights, const Tensor& values);

inline Expr masked(const Expr& score, const Expr& is_seen) {
  return select(is_seen, score, expr::lowest(score.type()));
}

}  // namespace pumice::onnx::ops
