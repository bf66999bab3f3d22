// Rewrites that add kernels, where one would use a GPU badly.
#pragma once

#include "ir/graph.hpp"

namespace pumice::passes {

struct Restructured {
  ir::Graph graph;
  /// Tensors that were made to be stored, which fusion must not take apart again.
  std::vector<ir::Tensor> stored;
};

/// - A long reduction with few results, or one over a group of channels, goes by way of partial results.
/// - A convolution with overlapping windows reads a copy of a model's input, which can lie channels last.
///
/// Both go by the example sizes, and are right for any.
Restructured restructure(const ir::Graph& graph);

}  // namespace pumice::passes
