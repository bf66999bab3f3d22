// Concatenation in place: the kernels that compute the pieces write them straight into the joined tensor, so
// the kernel that copied them is dropped.
//
//   before:  a = conv(x);  b = conv(a);  j = concat(a, b);  y = conv(j)
//   after:   a = conv(x);  b = conv(a);  y = conv(j),  where a and b lie inside j
//
// Only addresses change. Each tensor still has one kernel that writes it, or else consists of such tensors;
// see `StorageMap::pieces_of`.
#pragma once

#include "passes/kernel_graph.hpp"

namespace pumice::schedule {

/// Call this after every other change to the kernels, since those take a tensor without readers for unused.
void concatenate_in_place(passes::KernelGraph& graph);

}  // namespace pumice::schedule
