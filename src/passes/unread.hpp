#pragma once

#include <unordered_set>

#include "passes/kernel.hpp"

namespace pumice::passes {

/// Where all the readers of a tensor take one and the same slice, as a classifier takes the first token, only
/// that slice is computed, and so on back through the kernels before. Tensors in `whole` are left alone.
void skip_unread(std::vector<Kernel>& kernels, const std::unordered_set<Tensor>& whole);

}  // namespace pumice::passes
