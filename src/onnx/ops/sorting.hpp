// A parallel merge sort, and what is built on it. NaN counts as greater than any number, and equal to itself.
#pragma once

#include "onnx/ops/common.hpp"

namespace pumice::onnx::ops {

struct Sorted {
  Tensor keys;
  /// For each sorted key, its index in its row before sorting, as int32.
  Tensor origins;
};

/// Sorts each row of a matrix. The sort is stable.
Sorted sorted(NodeContext& node, const Tensor& rows, bool is_descending);

/// The first `count` columns of what `sorted` returns. If they are a small part of each row, the work is one
/// pass over the rows and the sorting of about sqrt(count * length) keys.
Sorted first_sorted(NodeContext& node, const Tensor& rows, const Expr& count, bool is_descending);

/// Returns a matrix in which each row's `values` have moved to the columns that `places` gives. Each row of
/// `places` must be a permutation.
Tensor permuted(const Tensor& values, const Tensor& places);

/// For a matrix of sorted rows: whether each key differs from the one before it.
Tensor starts_of_runs(const Tensor& keys);

/// One key for each column of a matrix. The keys compare as the columns do lexicographically.
Tensor keys_of_columns(NodeContext& node, const Tensor& matrix);

/// Like `ir::scatter`, for tensors of rank 1, but it sorts the updates by position and needs no atomic
/// operation. So it takes 64-bit updates.
Tensor scatter_by_sorting(NodeContext& node, Reducer reducer, const Expr& size, const Tensor& positions,
                          const Tensor& updates);

}  // namespace pumice::onnx::ops
