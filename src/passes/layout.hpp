#pragma once

#include <unordered_set>

#include "passes/storage.hpp"

namespace pumice::passes {

/// Gives each kernel its vector axis, and each stored tensor its innermost axis.
///
/// A matrix product writes along its columns, which for a convolution is channels last, and so does a kernel
/// whose result a convolution reads. Any other kernel
/// follows the largest tensor that it reads, so that order spreads without transposes. Inputs and results
/// stay row-major, and a constant follows the first kernel that reads it.
void choose_layouts(std::vector<Kernel>& kernels, const std::unordered_set<Tensor>& results,
                    StorageMap& storage);

}  // namespace pumice::passes
