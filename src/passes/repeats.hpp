#pragma once

#include <unordered_set>

#include "passes/kernel.hpp"

namespace pumice::passes {

/// Where fusion shows that a tensor repeats along an axis, as an expanded mask does, only its first slice is
/// computed, and its readers take that. Tensors in `whole` are left alone.
void skip_repeats(std::vector<Kernel>& kernels, const std::unordered_set<Tensor>& whole);

}  // namespace pumice::passes
