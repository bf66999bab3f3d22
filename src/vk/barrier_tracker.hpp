// Derives barriers from the bytes that commands read and write.
#pragma once

#include <pumice/vk.hpp>

#include "vk/barrier.hpp"

namespace pumice::vk::detail {

/// The ways in which a command reaches memory. A barrier prepares for only the one that needs it, because
/// wider ones flush more caches.
enum class Path : uint8_t { storage, uniform, transfer };

struct Use {
  BufferRange range;
  Path path = Path::storage;
  bool writes = false;
};

class BarrierTracker {
 public:
  /// With `shares_queue`, an application's own work of any kind may come before and after.
  explicit BarrierTracker(bool shares_queue);

  /// Orders a recording after all earlier submissions.
  [[nodiscard]] Barrier opening() const;
  /// The barrier that must precede the next command, which makes these uses. Empty without a hazard.
  Barrier admit(std::span<const Use> uses);
  /// Hands what was written to the host and the application. Empty if neither can see any of it.
  [[nodiscard]] Barrier closing() const;

 private:
  /// Bytes of an allocation, so that aliases meet.
  struct Extent {
    uintptr_t memory;
    uint64_t begin;
    uint64_t end;
  };

  /// Sorted, disjoint and not adjacent.
  class ExtentSet {
   public:
    [[nodiscard]] bool overlaps(const Extent& extent) const;
    void insert(Extent extent);
    void clear() { extents_.clear(); }

   private:
    std::vector<Extent> extents_;
  };

  struct Event {
    Extent extent;
    Path path;
    bool writes;
  };

  /// What no barrier has yet ordered before one path: the two sets, and the history from `first_event` on.
  /// Barriers mostly come so often that the sets stay empty, and a path that is never used costs nothing.
  struct Unordered {
    ExtentSet reads;
    ExtentSet writes;
    size_t first_event = 0;
    /// A bit for each path that those uses took.
    uint32_t source_paths = 0;
  };

  bool is_hazard(const Event& event, size_t history_end);
  void index_history(Unordered& unordered, size_t history_end) const;

  bool shares_queue_;
  std::vector<Event> history_;
  std::array<Unordered, 3> unordered_;
  /// A bit for each path that wrote what the host or the application can see.
  uint32_t paths_seen_by_host_ = 0;
};

}  // namespace pumice::vk::detail
