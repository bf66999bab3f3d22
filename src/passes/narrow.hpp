#pragma once

#include <unordered_set>

#include "passes/storage.hpp"

namespace pumice::passes {

/// Chooses the type in which each intermediate float tensor is stored, and each product multiplies.
///
/// Float16 is used where it buys speed, at the operands and results of products, and only if the tensor is
/// float16 already or `float32_may_narrow`. What feeds a sum, a norm or a softmax stays float32, as does
/// everything else, so masks and statistics keep their range. So does all that a kernel reads and writes if
/// it computes one of `kept_wide`, and a product takes such a kernel's result as it is.
void choose_types(std::vector<Kernel>& kernels, const std::unordered_set<Tensor>& results,
                  const std::unordered_set<Tensor>& kept_wide, bool float32_may_narrow, StorageMap& storage);

}  // namespace pumice::passes
