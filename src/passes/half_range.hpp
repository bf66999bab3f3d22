// Tells at compile time which values are sure to fit float16. Those need no overflow check in a shader, and
// weights, which the host packs, may be narrowed only if they are.
//
//   float32(codes[i] - 8) * scales[j]    fits, if the largest scale is under 8,188
//   x[i] * y[i]                          may overflow
#pragma once

#include "passes/storage.hpp"

namespace pumice::passes {

/// Whether `value` can be finite, and yet too large for float16.
bool may_overflow_half(const Expr& value, const StorageMap& storage);

}  // namespace pumice::passes
