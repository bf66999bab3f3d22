#pragma once

#include <cstdint>

namespace pumice {

/// For a positive unit, and a size that is not negative.
constexpr int64_t units_for(int64_t size, int64_t unit) { return (size / unit) + (size % unit > 0 ? 1 : 0); }
constexpr int64_t rounded_up(int64_t size, int64_t unit) { return units_for(size, unit) * unit; }

}  // namespace pumice
