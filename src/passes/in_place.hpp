// Scatters and recurrences, which are the only tensors that several dispatches write, one after another.
#pragma once

#include "passes/kernel.hpp"

namespace pumice::passes {

/// Whether the tensor is an ir::Scatter or an ir::Recur. Such a tensor and its operands are always stored,
/// row-major and in their own types.
bool is_written_in_place(const Tensor& tensor);

/// For a Scatter, returns a kernel that fills it with the reducer's identity, and one that applies the
/// updates. For a Recur, returns only the kernel that copies the initial state; `KernelGraph::steps` has the
/// rest.
std::vector<Kernel> kernels_in_place(const Tensor& tensor);

}  // namespace pumice::passes
