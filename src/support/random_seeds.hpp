// The process's source of seeds for the random operators that have no `seed` attribute.
#pragma once

#include <cstdint>

namespace pumice {

/// SplitMix64's step.
uint64_t mixed_bits(uint64_t bits);

/// Safe to call from several threads. Unpredictable until `restart_random_seeds` is called.
uint32_t next_random_seed();
/// The seeds that follow depend only on this number.
void restart_random_seeds(uint64_t start);

}  // namespace pumice
