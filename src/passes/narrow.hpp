#pragma once

#include <unordered_set>

#include "passes/storage.hpp"

namespace pumice::passes {

struct NarrowingRules {
  bool float32_may_narrow = false;
  /// A kernel that computes one of these reads, multiplies and writes nothing as float16, and a product takes
  /// its result as it is.
  std::unordered_set<Tensor> kept_wide;
  /// The device's storage bindings. A kernel that needs them all is kept wide too, since it has none left for
  /// its overflow flag.
  size_t bindings;
};

/// Chooses the type in which each intermediate float tensor is stored, and each product multiplies.
///
/// Float16 is used where it buys speed, at the operands and results of products, and only if the tensor is
/// float16 already or `float32_may_narrow`. What feeds a sum, a norm or a softmax stays float32, as does
/// everything else, so masks and statistics keep their range. So does a weight that float16 cannot hold.
void choose_types(std::vector<Kernel>& kernels, const std::unordered_set<Tensor>& results,
                  const NarrowingRules& rules, StorageMap& storage);

}  // namespace pumice::passes
