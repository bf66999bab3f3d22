// The one rule that shares a reduction among several workgroups. Long reductions, split-K and split-KV
// attention all use it.
//
// A kernel with few results and many iterations keeps few cores busy. So it becomes two: the first computes a
// partial result for each split of the iterations, and the second merges those and applies the epilogue.
//
//   before:  y[i] = f(sum of x[i, k] for k in 0..K)
//   after:   scratch[i, s] = sum of x[i, k] for k in split s;    y[i] = f(sum of scratch[i, s] for all s)
#pragma once

#include "schedule/linear_index.hpp"

namespace pumice::schedule {

/// Says that a reduction runs through several channels, as in a group norm.
struct Channels {
  /// The inner axis that runs through them. If a reshape has merged it with the pixels, it takes all the
  /// pixels of one channel before those of the next.
  Expr axis;
  int64_t per_group;
  /// The outer axis that counts the groups of channels, unless all channels are in one group.
  std::optional<Expr> group_axis;
};

struct SplitPlan {
  /// The number of splits, and the iterations in each; see `passes::Split`. Together they must cover all
  /// iterations.
  Expr count;
  Expr length;
  /// If set, each channel gets partial results of its own, and `count` and `length` divide one channel. The
  /// first kernel can then work on vectors of channels, which is how a channels-last tensor lies in memory.
  std::optional<Channels> channels{};
  /// If set, the scratch tensor has at most this many rows, whatever the dimensions are. The caller must then
  /// use the two kernels only where `scratch_rows` is within it.
  std::optional<int64_t> most_rows{};
};

struct SplitKernels {
  Kernel partial;
  Kernel merge;
};

/// The kernel must have exactly one reduction, or be a Contraction or Attention. It must not store rows or
/// have a prologue.
SplitKernels split_reduction(const Kernel& kernel, const SplitPlan& plan, const passes::StorageMap& storage);

/// The number of tensors that the merge would read and write: those that the epilogue reads, the scratch
/// tensor and the output.
size_t tensors_of_merge(const Kernel& kernel);

/// The scratch tensor has the shape [rows, splits, columns]. The columns are the kernel's vector axis, so
/// that partial results are stored and loaded in vectors, and the rows are all its other outer axes.
Expr scratch_rows(const Kernel& kernel);
Expr scratch_columns(const Kernel& kernel);

/// A partial result of attention has this many more columns after its weighted sums. The first holds the
/// split's largest score and the second the total of its weights; the rest is padding.
inline constexpr int kSoftmaxColumns = 4;

/// With up to this many splits, the merge of attention is an elementwise kernel.
inline constexpr int kMostWrittenOutSplits = 8;

/// A new tensor that carries values between the dispatches that compute `kernel`. Scratch tensors of one
/// kernel must have different `roles`.
Tensor scratch_for(const Kernel& kernel, std::string_view role, ElementType type, ir::Shape shape);
/// The type in which a partial result of this type is stored. Kernels compute 16-bit floats in float32, and
/// must not round them halfway.
ElementType accumulator_type(expr::Type type);

}  // namespace pumice::schedule
