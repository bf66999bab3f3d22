#pragma once

#include <unordered_set>

#include "passes/storage.hpp"

namespace pumice::passes {

/// Chooses the type in which each intermediate float tensor is stored.
///
/// Float16 is used where it buys speed, at the operands and results of products, and only if the tensor is
/// float16 already or `float32_may_narrow`. What feeds a sum, a norm or a softmax stays float32, as does
/// everything else, so masks and statistics keep their range.
void choose_types(const std::vector<Kernel>& kernels, const std::unordered_set<Tensor>& results,
                  bool float32_may_narrow, StorageMap& storage);

/// Whether a product of this type multiplies in float16.
bool may_narrow(ElementType type, bool float32_may_narrow);

}  // namespace pumice::passes
