// Predicts where a run must wait for the device, from the model alone, for `pumice check`.
//
// A run finds its real segments by lowering, which needs shapes and data. This follows the same rules without
// either, so it cannot see a wait that depends on a shape, such as a loop whose tensors change size.
#pragma once

#include "onnx/model.hpp"
#include "onnx/registry.hpp"

namespace pumice::onnx {

enum class WaitReason : uint8_t {
  /// Numbers that the device computes decide the node's shapes, its branch or its trip count.
  computed_size,
  /// Integers decide them that the host has at hand, unless their tensors are too large.
  computed_size_if_large,
  /// The node runs on the host, and follows work on the device.
  host_operator,
  /// The node is a loop that the host must run one iteration at a time.
  each_iteration,
};

struct Wait {
  const Node* node;
  WaitReason reason;
};

/// In the order of the nodes, with those of subgraphs. The model must have passed the check.
std::vector<Wait> find_waits(const Model& model, const Registry& registry);

}  // namespace pumice::onnx
