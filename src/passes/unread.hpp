// Skips the elements that nobody reads. If all readers of a tensor take the same single slice, as a
// classifier takes the first token, only that slice is computed. The saving then carries back through the
// kernels before.
//
//   before:  h[i, c] = f(x[i, c]) for all i, c;    y[c] = h[0, c]
//   after:   h[0, c] = f(x[0, c]) for all c;       y[c] = h[0, c]
#pragma once

#include "passes/kernel_graph.hpp"

namespace pumice::passes {

void skip_unread(KernelGraph& graph);

}  // namespace pumice::passes
