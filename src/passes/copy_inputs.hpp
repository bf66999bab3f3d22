// Gives a convolution a copy of the model input that it reads.
//
// A convolution is fastest on a channels-last tensor, but the host supplies inputs row-major. If the windows
// overlap, each element is read many times, so one copy in the better layout pays for itself. The layout pass
// chooses that layout.
//
//   before:  y = conv(input, w)
//   after:   copy = input;  y = conv(copy, w)
#pragma once

#include "ir/graph.hpp"

namespace pumice::passes {

/// Returns the copies. Fusion must be told to store them, or it would inline them again.
std::vector<ir::Tensor> copy_convolved_inputs(ir::Graph& graph);

}  // namespace pumice::passes
