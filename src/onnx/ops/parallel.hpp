// Parallel prefix scans and stream compaction, built from the IR's maps, reductions and scatters. The scans
// work on each row of a matrix.
#pragma once

#include "onnx/ops/common.hpp"

namespace pumice::onnx::ops {

/// `rows_along` rearranges `x` into a matrix whose rows run along `axis`. `from_rows` is the inverse, for a
/// tensor of the original `shape`, and allows the length of the rows to have changed.
Tensor rows_along(const Tensor& x, size_t axis);
Tensor from_rows(const Tensor& rows, const Shape& shape, size_t axis);

/// A prefix scan of each row: an element of the result reduces the elements before it in its row, and also
/// the element itself if `is_inclusive`.
Tensor prefixes(Reducer reducer, const Tensor& rows, bool is_inclusive);
/// An inclusive prefix scan of each row with log(sum(exp(x))). The elements must be floats of 32 bits or
/// more.
Tensor log_sum_exp_prefixes(const Tensor& rows);

/// An int32 scalar that counts the true elements of a boolean tensor.
Tensor count_of_true(const Tensor& flags);
/// The positions, as int32, at which a boolean tensor of rank 1 is true. `count` must be their number.
Tensor positions_of_true(const Tensor& flags, const Expr& count);
/// The same, but each run reads the number back to the host.
Tensor positions_of_true(NodeContext& node, const Tensor& flags);

}  // namespace pumice::onnx::ops
