// Offsets for buffers in one block of memory, shared between those whose lives do not overlap.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

namespace pumice::plan {

/// Lives are counted in waves, both ends included, so that sharing memory never calls for another barrier.
struct Lifetime {
  size_t first;
  size_t last;
  int64_t bytes;
};

struct Arena {
  /// One for each lifetime.
  std::vector<int64_t> offsets;
  int64_t bytes = 0;
  /// The most that lives in any one wave.
  int64_t live_bytes = 0;
};

Arena place_in_arena(std::span<const Lifetime> lifetimes, int64_t alignment);

}  // namespace pumice::plan
