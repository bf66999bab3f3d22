// The weights of MoE and QMoE, in each of the formats that those operators define.
#pragma once

#include "onnx/ops/common.hpp"

namespace pumice::onnx::ops {

/// One linear layer of every expert.
struct ExpertLayer {
  /// The length of a result, N, and the length of an input, K.
  Expr columns;
  Expr depth;
  /// The weight at [expert, column, k], as a float. This is an expression and not a tensor, so that quantised
  /// weights are unpacked by the kernel that reads them, and only for the experts that it reads.
  std::function<Expr(const Indices&)> weight;
  /// [expert, column]
  std::optional<Tensor> bias;
};

struct ExpertLayers {
  /// fc1, which may hold the gate and the up projection together.
  ExpertLayer first;
  /// fc2, which projects back to the size of a token.
  ExpertLayer down;
  /// fc3, the up projection if it is separate.
  std::optional<ExpertLayer> up;
};

/// The sizes that the node's other inputs and attributes imply for its weights.
struct ExpertSizes {
  Expr experts;
  Expr hidden;
  /// 2 if fc1 holds both the gate and the up projection, and otherwise 1.
  int64_t projections_in_first;
};

ExpertLayers float_expert_layers(NodeContext& node, const ExpertSizes& sizes);
ExpertLayers quantized_expert_layers(NodeContext& node, const ExpertSizes& sizes);

}  // namespace pumice::onnx::ops
