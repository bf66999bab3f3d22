// Lowers a forest to tensors, so that its work grows as rows x trees x depth.
//
// A tensor holds the node that each row has reached in each tree, and each level is a gather from a table of
// nodes. Fusion joins the levels into a few kernels. A reduction over the trees then collects the leaves'
// votes.
#pragma once

#include "onnx/node_context.hpp"
#include "onnx/ops/forest.hpp"

namespace pumice::onnx::ops {

/// Runs every tree on each row of the node's input, and aggregates the votes. The result has a row for each
/// input row and a column for each target, in the `real_type` of the input. A target that gets no vote scores
/// 0. Throws ModelError if a tree has a cycle.
ir::Tensor forest_scores(NodeContext& node, const Forest& forest);

}  // namespace pumice::onnx::ops
