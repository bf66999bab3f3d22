#include "plan/run_plan.hpp"

#include <algorithm>
#include <map>

#include "expr/walk.hpp"
#include "plan/arena.hpp"
#include "support/rounding.hpp"

namespace pumice::plan {
namespace {

/// Every Vulkan device allows this many workgroups along an axis of the grid.
constexpr int64_t kMostRows = 65535;

/// Arranges the workgroups in rows. To stay under the driver's watchdog, the runtime can cut a dispatch into
/// several submissions, but only between rows. So a row is kept short enough to fit one submission. It still
/// gets a workgroup for every core, since a shorter row would take just as long.
std::array<uint32_t, 3> grid_of(int64_t workgroups, double cost, const target::DeviceFacts& device) {
  const double affordable = std::min(1.0, device.submission_cost / cost) * static_cast<double>(workgroups);
  const int64_t widest =
      std::clamp<int64_t>(std::max({static_cast<int64_t>(affordable), int64_t{device.cores.count},
                                    units_for(workgroups, kMostRows)}),
                          1, device.limits.workgroups_per_axis);
  const int64_t rows = units_for(workgroups, widest);
  return {static_cast<uint32_t>(units_for(workgroups, rows)), static_cast<uint32_t>(rows), 1};
}

/// Walks the tree of steps and lists what runs for these dimensions.
class Unroller {
 public:
  Unroller(expr::DimensionValues values, const target::DeviceFacts& device, RunPlan& plan)
      : values_(std::move(values)), device_(device), plan_(plan) {}

  /// The step starts in `barrier_group`. Returns the first barrier group after its end.
  size_t unroll(const Step& step, size_t barrier_group) {
    return std::visit([&](const auto& kind) { return unroll_kind(kind, barrier_group); }, step);
  }

 private:
  int64_t value(const Expr& dimension) { return values_(dimension); }

  size_t unroll_kind(const Sequence& sequence, size_t barrier_group) {
    for (const Step& step : sequence.steps) barrier_group = unroll(step, barrier_group);
    return barrier_group;
  }

  size_t unroll_kind(const BarrierGroup& together, size_t barrier_group) {
    size_t end = barrier_group;
    for (const Step& step : together.steps) end = std::max(end, unroll(step, barrier_group));
    return end;
  }

  size_t unroll_kind(const Branch& branch, size_t barrier_group) {
    return unroll(value(branch.condition) != 0 ? *branch.if_true : *branch.if_false, barrier_group);
  }

  size_t unroll_kind(const Repeat& repeat, size_t barrier_group) {
    const int64_t count = value(repeat.count);
    expr::DimensionValues outer = std::move(values_);
    for (int64_t step = 0; step < count; ++step) {
      values_ = outer.with(step);
      barrier_group = unroll(*repeat.body, barrier_group);
    }
    values_ = std::move(outer);
    return barrier_group;
  }

  size_t unroll_kind(const Dispatch& dispatch, size_t barrier_group) {
    const int64_t workgroups = value(dispatch.workgroups);
    plan_.workgroups.emplace(dispatch.workgroups, workgroups);
    if (workgroups <= 0) return barrier_group;
    Launch launch{.dispatch = &dispatch,
                  .barrier_group = barrier_group,
                  .operations = value(dispatch.cost.operations),
                  .bytes = value(dispatch.cost.bytes)};
    launch.cost =
        static_cast<double>(launch.operations) + (device_.cost_per_byte * static_cast<double>(launch.bytes));
    launch.grid = grid_of(workgroups, launch.cost, device_);
    // Even an empty dispatch takes time. Counting that divides a long loop into several submissions, between
    // which it can be cancelled.
    constexpr double kMostDispatchesInASubmission = 8192;
    launch.cost = std::max(launch.cost, device_.submission_cost / kMostDispatchesInASubmission);
    plan_.cost += launch.cost;
    for (const Expr& parameter : dispatch.parameters)
      launch.parameters.push_back(static_cast<uint32_t>(value(parameter)));
    plan_.launches.push_back(std::move(launch));
    return barrier_group + 1;
  }

  expr::DimensionValues values_;
  const target::DeviceFacts& device_;
  RunPlan& plan_;
};

/// In these lifetimes the inputs arrive in barrier group 0, so the groups of the launches are counted from 1.
std::map<size_t, Lifetime> lifetimes_of(const Program& program, const RunPlan& plan) {
  std::map<size_t, Lifetime> lifetimes;
  const auto use = [&](size_t buffer, size_t barrier_group) {
    lifetimes.try_emplace(buffer, Lifetime{barrier_group, barrier_group, plan.slots[buffer].bytes})
        .first->second.last = barrier_group;
  };
  for (const size_t input : program.inputs) use(input, 0);
  for (const Launch& launch : plan.launches) {
    for (const size_t buffer : launch.dispatch->buffers) use(buffer, launch.barrier_group + 1);
  }
  for (const size_t result : program.results)
    use(result, plan.launches.empty() ? 1 : plan.launches.back().barrier_group + 2);
  return lifetimes;
}

}  // namespace

RunPlan plan_run(const Program& program, std::span<const int64_t> symbol_values,
                 const target::DeviceFacts& device, const std::set<size_t>& supplied) {
  RunPlan plan;
  expr::DimensionValues values(symbol_values);
  for (const Buffer& buffer : program.buffers) plan.slots.push_back({.bytes = values(buffer.bytes)});
  Unroller(std::move(values), device, plan).unroll(program.root, 0);
  std::ranges::stable_sort(plan.launches, {}, &Launch::barrier_group);

  std::vector<size_t> placed;
  std::vector<Lifetime> lifetimes;
  for (const auto& [buffer, lifetime] : lifetimes_of(program, plan)) {
    if (program.buffers[buffer].weight || supplied.contains(buffer)) continue;
    placed.push_back(buffer);
    lifetimes.push_back(program.shares_memory ? lifetime : Lifetime{0, 0, lifetime.bytes});
  }
  const Arena arena = place_in_arena(lifetimes, std::max<int64_t>(device.binding_alignment, 256));
  for (size_t i = 0; i < placed.size(); ++i) plan.slots[placed[i]].offset = arena.offsets[i];
  plan.arena_bytes = arena.bytes;
  plan.live_bytes = arena.live_bytes;
  return plan;
}

}  // namespace pumice::plan
