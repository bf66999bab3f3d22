// Splits the reductions that would otherwise keep a few cores busy for long, by the rule of split.hpp.
//
//   before:  one kernel for a softmax over 150,000 logits, which a single workgroup would run
//   after:   partial maxima, their merge, partial sums, their merge, and an elementwise kernel that divides
//
// A mean and a variance of the same elements share their first kernel; see moments.hpp.
//
// The choice goes by the example sizes, but the kernels are right for any size.
#pragma once

#include "passes/kernel_graph.hpp"
#include "schedule/context.hpp"

namespace pumice::schedule {

void split_long_reductions(passes::KernelGraph& graph, const Context& context);

}  // namespace pumice::schedule
