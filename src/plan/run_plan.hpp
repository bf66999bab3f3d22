// A program bound to one set of dimensions: what to dispatch, and where each buffer lies.
#pragma once

#include <array>
#include <set>

#include "plan/program.hpp"

namespace pumice::plan {

/// One dispatch with all its numbers known.
struct Launch {
  /// Points into the program.
  const Dispatch* dispatch;
  /// Launches in one barrier group do not depend on each other, and none writes memory that another uses.
  size_t barrier_group;
  std::vector<uint32_t> parameters;
  std::array<uint32_t, 3> grid;
  int64_t operations;
  int64_t bytes;
  /// The operations and the bytes together, in the units of `DeviceFacts::submission_cost`.
  double cost;
};

/// The memory of one buffer.
struct Slot {
  /// The offset in the arena. Absent for a weight, for a buffer whose memory the caller supplies, and for one
  /// that nothing uses.
  std::optional<int64_t> offset;
  int64_t bytes = 0;
};

struct RunPlan {
  /// Sorted by barrier group. A dispatch without any workgroup is left out.
  std::vector<Launch> launches;
  /// One for each of `Program::buffers`.
  std::vector<Slot> slots;
  int64_t arena_bytes = 0;
  /// The most bytes of the arena that are in use at one time. No placement could give a smaller arena.
  int64_t live_bytes = 0;
  /// The sum of `Launch::cost`.
  double cost = 0;
  /// The value of `Dispatch::workgroups` for each dispatch that was reached, including those that were left
  /// out for having none.
  std::unordered_map<Expr, int64_t> workgroups;
};

/// The program's size guards must hold for `symbol_values`. The caller puts the inputs into their slots
/// before the first launch, and finds the results in theirs after the last. The buffers in `supplied` get no
/// place in the arena, since the caller has memory for them.
RunPlan plan_run(const Program& program, std::span<const int64_t> symbol_values,
                 const target::DeviceFacts& device, const std::set<size_t>& supplied = {});

}  // namespace pumice::plan
