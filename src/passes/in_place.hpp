// Scatters and recurrences: tensors that several dispatches write, one after another.
#pragma once

#include "passes/kernel.hpp"

namespace pumice::passes {

/// Such a tensor and its operands are stored, row-major and in their own types.
bool is_written_in_place(const Tensor& tensor);

/// For a Scatter, the fill and then the updates. For a Recur, only the copy of the first state.
std::vector<Kernel> kernels_in_place(const Tensor& tensor);

}  // namespace pumice::passes
