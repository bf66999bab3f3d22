// Fusion decides which tensors are stored in device memory, and makes a kernel for each. All other tensors
// are computed inside the kernels that read them, which saves memory traffic and dispatches.
//
//   before:  t = matmul(x, w);  u = t + bias;  y = max(u, 0)
//   after:   one kernel:  y[m, n] = max(sum(x[m, k] * w[k, n]) + bias[n], 0)
//
// It goes by the structure of the graph, never by the names of operators:
// - A view, such as a transpose or a slice, is inlined into every reader.
// - Any other map is inlined if one kernel reads it, at one index, and no element would be computed twice. A
// cheap map
//   may be inlined into two readers.
// - A reduction whose elements correspond one to one to a kernel's output becomes that kernel's loop nest.
// That is how
//   the maps after a matmul become its epilogue.
// - Reductions along the rows that a kernel writes join that kernel, so a softmax or a norm is one kernel.
// - matmul(softmax(matmul(q, k)), v) is one kernel if the scheduler has a mapping for it, so the scores are
// never stored.
#pragma once

#include "passes/attention.hpp"

namespace pumice::passes {

/// Returns the kernels, each after those whose outputs it reads. No kernel uses more than `most_tensors`
/// tensors, its output included. The tensors in `stored` are always stored. They must include every tensor
/// that is written in place, and its operands.
std::vector<Kernel> fuse(const std::vector<Tensor>& stored, size_t most_tensors,
                         const AttentionLimit& attention_fits);

}  // namespace pumice::passes
