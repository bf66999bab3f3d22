#pragma once

#include <unordered_set>

#include "passes/kernel.hpp"

namespace pumice::passes {

/// Saves the wave before attention in parts, which then computes its query and the one new slice of a cache
/// for itself, if nothing else reads them. The append of that slice moves behind it, into a wave that is
/// there anyway.
void absorb_attention_operands(std::vector<Kernel>& kernels, const std::unordered_set<Tensor>& results,
                               size_t most_buffers);

}  // namespace pumice::passes
