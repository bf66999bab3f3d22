// Tells at compile time which values are sure to fit float16. A shader needs no overflow check for those.
// Weights are converted on the host, where nothing would notice an overflow, so they are narrowed only if
// they are sure to fit.
//
//   float32(quantised[i] - 8) * scales[j]    fits, if the largest scale is under 8,188
//   x[i] * y[i]                              may overflow
#pragma once

#include "passes/storage.hpp"

namespace pumice::passes {

/// Whether `value` can be finite, and yet too large for float16.
bool may_overflow_float16(const Expr& value, const StorageMap& storage);

}  // namespace pumice::passes
