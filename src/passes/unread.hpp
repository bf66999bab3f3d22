// Skips the elements that nobody reads. If all readers of a tensor take the same single slice, as a
// classifier takes the first token and a decoder's sampler the last, the tensor shrinks to that slice. The
// saving then carries back through the tensors before.
//
//   before:  h[i, c] = f(x[i, c]) for all i, c;    y[c] = h[n - 1, c]
//   after:   h[0, c] = f(x[n - 1, c]) for all c;   y[c] = h[0, c]
#pragma once

#include "ir/graph.hpp"

namespace pumice::passes {

ir::Graph without_unread(const ir::Graph& graph);

}  // namespace pumice::passes
