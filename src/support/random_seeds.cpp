#include "support/random_seeds.hpp"

#include <atomic>
#include <random>

namespace pumice {
namespace {

std::atomic<uint64_t>& seed_counter() {
  static std::atomic<uint64_t> counter = mixed_bits(std::random_device()());
  return counter;
}

}  // namespace

uint64_t mixed_bits(uint64_t bits) {
  bits += 0x9e3779b97f4a7c15;
  bits = (bits ^ (bits >> 30U)) * 0xbf58476d1ce4e5b9;
  bits = (bits ^ (bits >> 27U)) * 0x94d049bb133111eb;
  return bits ^ (bits >> 31U);
}

uint32_t next_random_seed() { return static_cast<uint32_t>(mixed_bits(seed_counter()++)); }

// Without the mixing, neighbouring starts would give the same seeds, one call apart.
void restart_random_seeds(uint64_t start) { seed_counter() = mixed_bits(start); }

}  // namespace pumice
