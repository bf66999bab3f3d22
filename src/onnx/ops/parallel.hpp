// Prefixes, sorting and compaction, made of maps, reductions and scatters. Each works on the rows of a
// matrix.
#pragma once

#include "onnx/ops/common.hpp"

namespace pumice::onnx::ops {

/// `x` as a matrix whose rows run along `axis`, and the reverse, for rows of any length.
Tensor rows_along(const Tensor& x, size_t axis);
Tensor from_rows(const Tensor& rows, const Shape& shape, size_t axis);

/// Each element combines those before it in its row, and itself too if `is_inclusive`.
Tensor prefixes(Reducer reducer, const Tensor& rows, bool is_inclusive);
/// Inclusive, for floats of 32 bits or more.
Tensor log_sum_exp_prefixes(const Tensor& rows);

struct Sorted {
  Tensor keys;
  /// Where each key was in its row, as int32.
  Tensor origins;
};

/// Equal keys keep their order, and NaN is the greatest.
Sorted sorted(NodeContext& node, const Tensor& rows, bool is_descending);

/// The positions, as int32, at which a boolean tensor of rank 1 is true. Their count is read back.
Tensor positions_of_true(NodeContext& node, const Tensor& flags);

}  // namespace pumice::onnx::ops
