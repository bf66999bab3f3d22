#include "vk/barrier_tracker.hpp"

#include <algorithm>

#include "vk/bridge.hpp"
#include "vk/buffer.hpp"

namespace pumice::vk::detail {
namespace {

struct PathFlags {
  VkPipelineStageFlags stage;
  VkAccessFlags read;
  VkAccessFlags write;
};

constexpr std::array kPathFlags{
    PathFlags{VK_PIPELINE_STAGE_COMPUTE_SHADER_BIT, VK_ACCESS_SHADER_READ_BIT, VK_ACCESS_SHADER_WRITE_BIT},
    PathFlags{VK_PIPELINE_STAGE_COMPUTE_SHADER_BIT, VK_ACCESS_UNIFORM_READ_BIT, 0},
    PathFlags{VK_PIPELINE_STAGE_TRANSFER_BIT, VK_ACCESS_TRANSFER_READ_BIT, VK_ACCESS_TRANSFER_WRITE_BIT}};

constexpr Barrier kFullBarrier{.source_stages = VK_PIPELINE_STAGE_ALL_COMMANDS_BIT,
                               .source_access = VK_ACCESS_MEMORY_WRITE_BIT,
                               .destination_stages = VK_PIPELINE_STAGE_ALL_COMMANDS_BIT,
                               .destination_access = VK_ACCESS_MEMORY_READ_BIT | VK_ACCESS_MEMORY_WRITE_BIT};
constexpr Barrier kToHost{.destination_stages = VK_PIPELINE_STAGE_HOST_BIT,
                          .destination_access = VK_ACCESS_HOST_READ_BIT | VK_ACCESS_HOST_WRITE_BIT};

/// It names writes even after a read, since some drivers drop a barrier that only orders execution.
Barrier after(Path path) {
  const PathFlags& flags = kPathFlags[static_cast<size_t>(path)];
  return {.source_stages = flags.stage, .source_access = flags.write};
}

Barrier before(Path path) {
  const PathFlags& flags = kPathFlags[static_cast<size_t>(path)];
  return {.destination_stages = flags.stage, .destination_access = flags.read | flags.write};
}

}  // namespace

bool BarrierTracker::ExtentSet::overlaps(const Extent& extent) const {
  const auto next = std::ranges::partition_point(extents_, [&](const Extent& other) {
    return std::tie(other.memory, other.end) <= std::tie(extent.memory, extent.begin);
  });
  return next != extents_.end() && next->memory == extent.memory && next->begin < extent.end;
}

void BarrierTracker::ExtentSet::insert(Extent extent) {
  const auto first = std::ranges::partition_point(extents_, [&](const Extent& other) {
    return std::tie(other.memory, other.end) < std::tie(extent.memory, extent.begin);
  });
  auto last = first;
  for (; last != extents_.end() && last->memory == extent.memory && last->begin <= extent.end; ++last) {
    extent.begin = std::min(extent.begin, last->begin);
    extent.end = std::max(extent.end, last->end);
  }
  if (first == last) {
    extents_.insert(first, extent);
  } else {
    *first = extent;
    extents_.erase(first + 1, last);
  }
}

BarrierTracker::Extent BarrierTracker::extent_of(const BufferRange& range) {
  const BufferState& buffer = *Bridge::buffer(range);
  const uint64_t begin = buffer.offset + range.offset();
  return {.memory = buffer.memory ? reinterpret_cast<uintptr_t>(buffer.memory.get())
                                  : reinterpret_cast<uintptr_t>(buffer.handle),
          .begin = begin,
          .end = begin + range.size()};
}

BarrierTracker::Unordered& BarrierTracker::unordered_before(Path path) {
  Unordered& unordered = unordered_[static_cast<size_t>(path)];
  for (; unordered.events_seen < history_.size(); ++unordered.events_seen) {
    const Event& event = history_[unordered.events_seen];
    (event.writes ? unordered.writes : unordered.reads).insert(event.extent);
    unordered.sources |= after(event.path);
  }
  return unordered;
}

Barrier BarrierTracker::admit(std::span<const Use> uses) {
  Barrier barrier;
  for (const Use& use : uses) {
    Unordered& earlier = unordered_before(use.path);
    const Extent extent = extent_of(use.range);
    if (earlier.writes.overlaps(extent) || (use.writes && earlier.reads.overlaps(extent))) {
      barrier |= std::exchange(earlier.sources, {});
      barrier |= before(use.path);
      earlier.reads.clear();
      earlier.writes.clear();
    }
  }
  for (const Use& use : uses) {
    history_.push_back({.extent = extent_of(use.range), .path = use.path, .writes = use.writes});
    const BufferState& buffer = *Bridge::buffer(use.range);
    if (use.writes && (buffer.is_adopted() || buffer.host_address() != nullptr))
      seen_by_host_ |= after(use.path);
  }
  return barrier;
}

Barrier BarrierTracker::opening() const {
  if (shares_queue_) return kFullBarrier;
  Barrier barrier;
  for (const Path path : {Path::storage, Path::uniform, Path::transfer}) {
    barrier |= after(path);
    barrier |= before(path);
  }
  return barrier;
}

Barrier BarrierTracker::closing() const {
  Barrier barrier = shares_queue_ ? kFullBarrier : seen_by_host_;
  return barrier |= kToHost;
}

}  // namespace pumice::vk::detail
