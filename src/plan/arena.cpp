#include "plan/arena.hpp"

#include <algorithm>
#include <numeric>

#include "support/rounding.hpp"

namespace pumice::plan {

// A greedy placement, from the largest buffer to the smallest. Each goes into the lowest gap between the
// buffers that have been placed and whose lifetimes overlap its own.
Arena place_in_arena(std::span<const Lifetime> lifetimes, int64_t alignment) {
  std::vector<size_t> order(lifetimes.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, std::greater(), [&](size_t i) { return lifetimes[i].bytes; });

  Arena arena{.offsets = std::vector<int64_t>(lifetimes.size())};
  std::vector<std::vector<std::pair<int64_t, int64_t>>> taken_in_group;
  for (const size_t i : order) {
    const auto [first, last, bytes] = lifetimes[i];
    taken_in_group.resize(std::max(taken_in_group.size(), last + 1));
    const auto groups = std::span(taken_in_group).subspan(first, last - first + 1);
    std::vector<std::pair<int64_t, int64_t>> taken;
    for (const auto& ranges : groups) taken.insert(taken.end(), ranges.begin(), ranges.end());
    std::ranges::sort(taken);

    const int64_t size = rounded_up(bytes, alignment);
    int64_t offset = 0;
    for (const auto& [start, end] : taken) {
      if (start >= offset + size) break;
      offset = std::max(offset, end);
    }
    for (auto& ranges : groups) ranges.emplace_back(offset, offset + size);
    arena.offsets[i] = offset;
    arena.bytes = std::max(arena.bytes, offset + size);
  }
  for (const auto& ranges : taken_in_group) {
    int64_t live = 0;
    for (const auto& [start, end] : ranges) live += end - start;
    arena.live_bytes = std::max(arena.live_bytes, live);
  }
  return arena;
}

}  // namespace pumice::plan
