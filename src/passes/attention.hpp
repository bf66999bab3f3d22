// Recognises attention by its structure, however an exporter spelled it, so that fusion can make one kernel
// of it.
//
//   before:  s = matmul(q * scale, transpose(k));  p = softmax(s + mask);  y = matmul(p, v)
//   after:   y = Attention{query: q, key: k, score: dot * scale + mask, value: v}
#pragma once

#include "passes/kernel.hpp"

namespace pumice::passes {

struct AttentionShape {
  /// For each batch and head.
  Expr queries;
  /// The number of elements of a query or a key, and the number of elements of a value.
  int64_t head_size;
  int64_t value_size;
};

/// Tells whether the scheduler has a mapping for attention of this shape.
using AttentionLimit = std::function<bool(const AttentionShape&)>;

struct FoundAttention {
  /// Its expressions use the axes of the second matmul's definition. The head axes are numbered after those.
  Attention attention;
  /// The tensors that the attention kernel computes, apart from the second matmul itself.
  std::vector<Tensor> tensors;
};

/// Returns nothing unless `tensor` is the second matmul of attention that `fits`. Any views may lie between
/// the two matmuls, and any elementwise arithmetic before the softmax, such as a scale, a bias, a mask or a
/// cap.
std::optional<FoundAttention> find_attention(const Tensor& tensor, const AttentionLimit& fits);

}  // namespace pumice::passes
