// A program bound to one set of dimensions: what to dispatch, and where each buffer lies.
#pragma once

#include <array>
#include <set>

#include "plan/program.hpp"

namespace pumice::plan {

struct Launch {
  /// Points into the program.
  const Dispatch* dispatch;
  /// Launches of one wave are independent, also in the memory that they use.
  size_t wave;
  std::vector<uint32_t> parameters;
  std::array<uint32_t, 3> grid;
  int64_t operations;
  int64_t bytes;
  /// Of both, as `Target::submission_cost` counts.
  double cost;
};

struct Slot {
  /// In the arena. Absent for weights, for buffers that lie elsewhere, and for those that nothing uses.
  std::optional<int64_t> offset;
  int64_t bytes = 0;
};

struct RunPlan {
  /// In order of waves. Those with nothing to do are left out.
  std::vector<Launch> launches;
  /// As `Program::buffers`.
  std::vector<Slot> slots;
  int64_t arena_bytes = 0;
  /// The most that the buffers in the arena need at any one time, below which no placement could go.
  int64_t live_bytes = 0;
  /// Of all launches.
  double cost = 0;
  /// The counts of workgroups that were planned for, also those that are 0.
  std::unordered_map<Expr, int64_t> groups;
};

/// The inputs must be in their slots before the first wave, and the results are in theirs after the last.
/// The caller supplies the memory of the buffers in `elsewhere`. Throws UnsupportedError for a tensor
/// beyond the target's limits.
RunPlan plan_run(const Program& program, std::span<const int64_t> symbol_values,
                 const codegen::Target& target, const std::set<size_t>& elsewhere = {});

}  // namespace pumice::plan
