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

/// Up to this many uses are faster to search one by one than to sort.
constexpr size_t kMostScannedEvents = 16;
constexpr size_t kTypicalEvents = 1024;

constexpr uint32_t bit_of(Path path) { return 1U << static_cast<uint32_t>(path); }
constexpr uint32_t kAllPaths = (1U << kPathFlags.size()) - 1;

/// It names writes even after a read, since some drivers drop a barrier that only orders execution.
Barrier after(uint32_t paths) {
  Barrier barrier;
  for (size_t path = 0; path < kPathFlags.size(); ++path) {
    if (((paths >> path) & 1U) == 0) continue;
    barrier |= {.source_stages = kPathFlags[path].stage, .source_access = kPathFlags[path].write};
  }
  return barrier;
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

BarrierTracker::BarrierTracker(bool shares_queue) : shares_queue_(shares_queue) {
  history_.reserve(kTypicalEvents);
}

void BarrierTracker::index_history(Unordered& unordered, size_t history_end) const {
  for (; unordered.first_event < history_end; ++unordered.first_event) {
    const Event& event = history_[unordered.first_event];
    (event.writes ? unordered.writes : unordered.reads).insert(event.extent);
  }
}

inline bool BarrierTracker::is_hazard(const Event& event, size_t history_end) {
  Unordered& earlier = unordered_[static_cast<size_t>(event.path)];
  if (earlier.source_paths == 0) return false;
  if (history_end - earlier.first_event > kMostScannedEvents) index_history(earlier, history_end);
  const Extent& extent = event.extent;
  for (size_t index = history_end; index > earlier.first_event; --index) {
    const auto& [other, path, writes] = history_[index - 1];
    if (other.memory == extent.memory && other.begin < extent.end && extent.begin < other.end &&
        (writes || event.writes)) {
      return true;
    }
  }
  return earlier.writes.overlaps(extent) || (event.writes && earlier.reads.overlaps(extent));
}

Barrier BarrierTracker::admit(std::span<const Use> uses) {
  // The uses of one command are no hazard to each other.
  const size_t history_end = history_.size();
  Barrier barrier;
  uint32_t paths = 0;
  for (const Use& use : uses) {
    const BufferState& buffer = *Bridge::buffer(use.range);
    const uint64_t begin = buffer.offset + use.range.offset();
    const void* memory = buffer.memory ? static_cast<void*>(buffer.memory.get()) : buffer.handle;
    // Filled in place: copying a struct that was just written stalls the processor.
    Event& event = history_.emplace_back();
    event.extent = {reinterpret_cast<uintptr_t>(memory), begin, begin + use.range.size()};
    event.path = use.path;
    event.writes = use.writes;
    if (is_hazard(event, history_end)) {
      Unordered& earlier = unordered_[static_cast<size_t>(use.path)];
      barrier |= after(std::exchange(earlier.source_paths, 0));
      barrier |= before(use.path);
      earlier.reads.clear();
      earlier.writes.clear();
      earlier.first_event = history_end;
    }
    paths |= bit_of(use.path);
    if (use.writes && (buffer.is_adopted() || buffer.host_address() != nullptr)) {
      paths_seen_by_host_ |= bit_of(use.path);
    }
  }
  for (Unordered& unordered : unordered_) unordered.source_paths |= paths;
  return barrier;
}

Barrier BarrierTracker::opening() const {
  if (shares_queue_) return kFullBarrier;
  Barrier barrier = after(kAllPaths);
  for (const Path path : {Path::storage, Path::uniform, Path::transfer}) barrier |= before(path);
  return barrier;
}

Barrier BarrierTracker::closing() const {
  Barrier barrier = shares_queue_ ? kFullBarrier : after(paths_seen_by_host_);
  return barrier |= kToHost;
}

}  // namespace pumice::vk::detail
