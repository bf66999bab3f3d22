// Hashes for in-memory tables. They are not stable across releases, so never store them.
#pragma once

#include <cstdint>

namespace pumice {

constexpr uint64_t hash_combine(uint64_t seed, uint64_t value) {
  const uint64_t mixed = (seed ^ value) * 0x9e3779b97f4a7c15ULL;
  return (mixed ^ (mixed >> 29U)) + (seed << 6U);
}

}  // namespace pumice
