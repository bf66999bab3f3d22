// Chooses the experts of each token in a mixture of experts, and arranges the work so that no other expert's
// weights are read.
#pragma once

#include "onnx/ops/common.hpp"

namespace pumice::onnx::ops {

struct Routing {
  /// [token, expert], as int32: how many experts the token prefers to this one.
  Tensor ranks;
  /// [token, choice], as int32: the chosen experts, best first.
  Tensor experts;
  /// [token, choice], as float32: the factor of each chosen expert's result.
  Tensor shares;
};

/// Routes by `logits`, which is [token, expert], as the node's attributes k, normalize_routing_weights and
/// use_sparse_mixer say. The shares come from `weights` if that is given, and otherwise from a softmax.
Routing routed(NodeContext& node, const Tensor& logits, const std::optional<Tensor>& weights);

/// The rows that the experts' matmuls compute. Each choice of each token has one, and any others are padding.
struct ExpertRows {
  /// Rows have two indices.
  Shape shape;
  std::function<Expr(const Indices& row)> token_of;
  std::function<Expr(const Indices& row)> expert_of;
  std::function<Indices(const Expr& token, const Expr& choice)> row_of;
};

/// With few tokens the rows are [token, choice], so each is a GEMV. With many they are [group, member], and
/// all members of a group have one expert. A group is then a matmul, which reads the expert's weights once.
ExpertRows rows_for(NodeContext& node, const Routing& routing);

}  // namespace pumice::onnx::ops
