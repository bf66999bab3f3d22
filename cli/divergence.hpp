// Finds the node at which a device parts from the evaluator.
#pragma once

#include "compare.hpp"
#include "status_line.hpp"

namespace pumice::cli {

/// A value at the node that float16 cannot hold.
struct Overflow {
  std::string value;
  /// Empty for an input or a weight.
  std::string producer;
  double magnitude = 0;
};

struct Divergence {
  std::string node;
  std::string op_type;
  /// The value that differs once the node has run, and how.
  std::string fault;
  std::vector<Overflow> overflows;
  /// Whether the model is computed in float16, so that keeping the node in float32 may help.
  bool is_narrow = false;
};

/// For a model whose outputs differ. It bisects over ever shorter models, so that all before the cut is fused
/// and narrowed as in the whole, which would change if every value were read out. Up to the node all that is
/// still needed agrees, and after it something does not.
Divergence find_divergence(const onnx::Model& model, const Feeds& feeds, const SessionOptions& options,
                           Tolerance tolerance, StatusLine& status);

}  // namespace pumice::cli
