// Gives each kernel its vector axis, and each stored tensor its innermost axis in memory, so that loads and
// stores move whole vectors without any transposing kernel in between.
//
//   before:  t[n, c, h, w] = conv(...);  u[n, c, h, w] = pool(t)
//   after:   t and u are both stored channels last, and both kernels work on vectors of channels
//
// A matmul writes vectors along N, which for a convolution means channels last. A kernel whose output a
// convolution reads writes channels last too. Any other kernel follows the layout of the largest tensor that
// it reads. Inputs and pinned tensors stay row-major, and a constant is laid out to suit the first kernel
// that reads it.
#pragma once

#include "passes/kernel_graph.hpp"

namespace pumice::passes {

void choose_layouts(KernelGraph& graph);

/// The axis of a Loops kernel along which the largest tensor that it reads is contiguous, or else its last
/// axis. Returns nothing for a kernel without axes.
std::optional<Expr> vector_axis_by_loads(const Kernel& kernel, const StorageMap& storage);

}  // namespace pumice::passes
