// The rotary embeddings of the domain com.microsoft, whose cosines and sines come from tables.
#pragma once

#include "onnx/ops/attention.hpp"

namespace pumice::onnx::ops {

/// Looks up the rotary embedding for `positions`, of shape [batch or 1, length]. The node's input
/// `first_cache` is the table of cosines, and the next input is the table of sines.
Rotation rotation_at(NodeContext& node, size_t first_cache, const Tensor& positions, bool interleaves);

}  // namespace pumice::onnx::ops
