// Finds attention by its structure: a product of values with the softmax of another product.
#pragma once

#include "passes/kernel.hpp"

namespace pumice::passes {

/// Whether a device has a kernel for heads of this depth and count of value columns.
using HeadLimit = std::function<bool(int64_t depth, int64_t columns)>;

struct FoundAttention {
  /// In the axes of the Contract, after which come those of the depth.
  Attention attention;
  /// The tensors that it stands for, the Contract aside.
  std::vector<Tensor> parts;
};

/// Between the two products there may be any views, and before the softmax any arithmetic, such as a scale,
/// a bias, a mask or a cap. Nothing if `tensor` is something else, or is faster as three kernels.
std::optional<FoundAttention> find_attention(const Tensor& tensor, const HeadLimit& fits);

}  // namespace pumice::passes
