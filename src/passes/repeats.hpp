// Avoids computing a tensor many times over when fusion shows that it is constant along an axis, as an
// expanded attention mask is. Only the first slice along that axis is computed, and the readers load from
// that slice.
//
//   before:  mask[i, j] = f(keep[j]) for all i, j;    y[i, j] = s[i, j] + mask[i, j]
//   after:   mask[0, j] = f(keep[j]) for all j;       y[i, j] = s[i, j] + mask[0, j]
#pragma once

#include "passes/kernel_graph.hpp"

namespace pumice::passes {

void skip_repeats(KernelGraph& graph);

}  // namespace pumice::passes
