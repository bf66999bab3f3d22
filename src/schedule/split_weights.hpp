// Splits float32 weights into two float16 parts on the host, for a matrix unit that splits float32.
// codegen/shaders/split_matmul.glsl says how they are multiplied.
//
//   before:  w
//   after:   w = (high + low / 2^11) * scale / 2^14, where a column's scale is the power of two at or below
//            its largest weight
#pragma once

#include "schedule/linear_index.hpp"

namespace pumice::schedule {

struct SplitWeights {
  /// Expressions of the kernel's axes. Each is to be rounded to float16.
  Expr high;
  Expr low;
  /// Has the shape [batch, N], with N padded to whole stores. A column of zeros has the scale 0.
  Tensor scales;
};

/// B of the kernel, which is a matmul, must be a function of constants. This reads all its elements. It
/// returns nothing if any is not finite, or is so much smaller than others of its column that it would lose
/// bits.
std::optional<SplitWeights> split_weights(const Kernel& kernel);

/// The weight that two parts stand for.
Expr joined_weight(const Expr& high, const Expr& low, const Expr& scale);

}  // namespace pumice::schedule
