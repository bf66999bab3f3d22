// Splits a matmul's B into two float16 parts, for a matrix unit that splits float32. The host does that once
// for weights, and kernels do it in each run for any other B. codegen/shaders/split_matmul.glsl says how the
// parts are multiplied.
//
//   before:  b
//   after:   b = (high + low / 2^11) * scale / 2^14, where a column's scale is the power of two at or below
//            its largest element
#pragma once

#include "schedule/linear_index.hpp"

namespace pumice::schedule {

struct ColumnScales {
  /// Has the shape [batch, N], with N padded to whole stores. A column of zeros has the scale 0. A scale that
  /// is found in a run is infinite if the column is not finite, and is negated if the column loses bits.
  Tensor scales;
  /// The kernel that writes `scales` in each run. Weights have none.
  std::optional<Kernel> kernel{};
};

struct ScaledOperand {
  /// b * 2^14 / scale, as an expression of the kernel's axes.
  Expr element;
  ColumnScales columns;
};

/// B of the kernel, which is a matmul, must be a function of constants. This reads all its elements. It
/// returns nothing if any is not finite, or is so much smaller than others of its column that it would lose
/// bits. `truncates_sums` is as `PerformanceModel::truncates_sums`.
std::optional<ScaledOperand> scaled_weights(const Kernel& kernel, bool truncates_sums);
/// For a B that is known only in a run.
ScaledOperand scaled_in_each_run(const Kernel& kernel, const passes::StorageMap& storage);

struct SplitParts {
  Tensor high;
  Tensor low;
};

/// `scaled` is a Map that packs a `ScaledOperand::element`. The parts are in the same order, and do not read
/// that tensor.
SplitParts parts_of(const Tensor& scaled);

/// The weight that two parts stand for.
Expr joined_weight(const Expr& high, const Expr& low, const Expr& scale);

}  // namespace pumice::schedule
