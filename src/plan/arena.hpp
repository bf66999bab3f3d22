// Places buffers in one block of memory, the arena. Buffers whose lifetimes do not overlap may get the same
// bytes.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

namespace pumice::plan {

/// The first and the last barrier group that use a buffer. Since lifetimes are counted in barrier groups,
/// there is always a barrier already between two buffers that share memory.
struct Lifetime {
  size_t first;
  size_t last;
  int64_t bytes;
};

struct Arena {
  /// One for each lifetime.
  std::vector<int64_t> offsets;
  int64_t bytes = 0;
  /// The most bytes that are in use during any one barrier group.
  int64_t live_bytes = 0;
};

Arena place_in_arena(std::span<const Lifetime> lifetimes, int64_t alignment);

}  // namespace pumice::plan
