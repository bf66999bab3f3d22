#include "codegen/loop_schedules.hpp"

#include <algorithm>
#include <bit>
#include <ranges>

namespace pumice::codegen {
namespace {

using passes::Kernel;

constexpr int kMostLanes = 8;
constexpr int kInvocations = Schedule().invocations;

bool is_vector_axis_among(const Kernel& kernel, const ir::Indices& axes) {
  return kernel.vector_axis && std::ranges::count(axes, *kernel.vector_axis) > 0;
}

/// So many that one store writes 16 bytes, or that a product reads a word of the narrowest weights.
int lanes_of(const Kernel& kernel, const passes::StorageMap& storage) {
  if (as_matrix_product(kernel) && is_vector_axis_among(kernel, kernel.inner))
    return ((*kernel.vector_axis)[0] % kMostLanes).as_int() == 0 ? kMostLanes : 4;
  if (storage.of(kernel.output).type != ElementType::float16 || !kernel.vector_axis) return 4;
  const bool fills_vectors = ((*kernel.vector_axis)[0] % kMostLanes).as_int() == 0;
  return fills_vectors || spare_lanes_are_padding(kernel, storage, kMostLanes) ? kMostLanes : 4;
}

/// The last outer axis along which a small window slides, other than the vector axis.
std::optional<Expr> coarsened_axis_of(const Kernel& kernel) {
  constexpr int64_t kLargestWindow = 49;
  if (kernel.stages.size() != 1 ||
      expr::product(passes::extents_of(kernel.inner)).bounds().high > kLargestWindow ||
      !is_vector_axis_among(kernel, kernel.outer)) {
    return std::nullopt;
  }
  for (const Expr& axis : std::views::reverse(kernel.outer)) {
    if (axis == kernel.vector_axis || axis[0].bounds().high <= kNeighboursAtOnce) continue;
    for (const Expr& load : expr::loads_in(kernel.stages.front().body)) {
      const auto slides = [&](const Expr& index) {
        return (index.axes() & axis.axes()) != 0 && (index.axes() & passes::axes_in(kernel.inner)) != 0;
      };
      if (std::ranges::any_of(load.operands(), slides)) return axis;
    }
  }
  return std::nullopt;
}

/// For a product of fixed size whose weights lie along the depth, if it still fills the device that way.
std::optional<Schedule> by_several_columns(const Kernel& kernel, const Expr& steps, const Target& target) {
  constexpr int kSmallTeam = 32;
  const auto axes = as_matrix_product(kernel);
  const auto columns = expr::product(passes::extents_of(kernel.outer)).as_int();
  if (!axes || !columns || steps.as_int() < kSmallTeam ||
      axes->columns.back()[0].as_int() < 2 * kNeighboursAtOnce)
    return std::nullopt;
  const int64_t items = *columns / kNeighboursAtOnce;
  const int64_t filling = int64_t{target.cores} * kInvocations;
  const int team =
      steps.as_int() <= kInvocations || items * kSmallTeam >= 2 * filling ? kSmallTeam : kInvocations;
  return items * team >= filling ? std::optional(Schedule{team, axes->columns.back()}) : std::nullopt;
}

/// A team pays where a loop is long, or where there are too few items to fill the device.
std::vector<ScheduleChoice> teams_for(const Kernel& kernel, const passes::StorageMap& storage,
                                      const Target& target) {
  const Expr always = expr::boolean(true);
  const Expr steps = counter_over(kernel, kernel.inner, storage).vectors();
  const Expr items = counter_over(kernel, kernel.outer, storage).vectors();
  const Expr fills_device = expr::less_equal(target.cores * kInvocations, items);
  if (steps.bounds().high <= 4) return {{always, {1}}};
  if (is_vector_axis_among(kernel, kernel.inner)) {
    if (const auto schedule = by_several_columns(kernel, steps, target)) return {{always, *schedule}};
    int small = static_cast<int>(std::bit_floor<uint64_t>(std::min<int64_t>(steps.bounds().high, 32)));
    if (steps.as_int() < 128 && (steps % 32).as_int() == 16)
      small = 16;  // No member is then idle in the last turn.
    const Expr small_teams_fill = expr::less_equal(target.cores * kInvocations * 4, items * small);
    return {{expr::less_equal(steps, 128) || small_teams_fill, {small}}, {always, {kInvocations}}};
  }
  // It streams a matrix, so a group's items must stay wide enough to use whole memory transactions.
  if (as_matrix_product(kernel)) {
    const Expr small_teams_fill = expr::less_equal(target.cores * kInvocations * 4, items * 16);
    return {{expr::less_equal(steps, 64) || small_teams_fill, {16}}, {always, {kInvocations / 2}}};
  }
  const std::optional<Expr> coarsened_axis = coarsened_axis_of(kernel);
  return {{coarsened_axis ? expr::less_equal(target.cores * kInvocations * kNeighboursAtOnce * 2, items)
                          : !always,
           {1, coarsened_axis}},
          {expr::less_equal(steps, kShortLoop) || (fills_device && expr::less_equal(steps, 128)), {1}},
          {expr::less_equal(steps, 1024), {16}},
          {always, {kInvocations}}};
}

/// Each workgroup repeats a prologue, so they are as large as they can be while most cores get one.
int invocations_with_prologue(const Expr& items, int team, const Target& target) {
  constexpr int64_t kMost = 512;
  const int64_t for_each_core = expr::example_value(items) * team * 9 / 8 / target.cores;
  return static_cast<int>(std::bit_floor<uint64_t>(
      std::clamp<int64_t>(for_each_core, kInvocations, std::min<int64_t>(kMost, target.group_invocations))));
}

}  // namespace

bool stores_rows(const Kernel& kernel) {
  return (passes::axes_in(kernel.output_index) & passes::axes_in(kernel.inner)) != 0;
}

Counter counter_over(const Kernel& kernel, ir::Indices axes, const passes::StorageMap& storage) {
  if (!is_vector_axis_among(kernel, axes)) return Counter(std::move(axes));
  std::ranges::stable_partition(axes, [&](const Expr& axis) { return axis != kernel.vector_axis; });
  const int lanes = lanes_of(kernel, storage);
  return Counter(std::move(axes), lanes, lanes);
}

std::vector<ScheduleChoice> schedules_for(const Kernel& kernel, const passes::StorageMap& storage,
                                          const Target& target) {
  std::vector<ScheduleChoice> choices = teams_for(kernel, storage, target);
  if (!kernel.prologue || target.wants_small_shaders) return choices;
  for (auto& [is_best, schedule] : choices) {
    const Expr items = counter_over(kernel, schedule.item_axes(kernel.outer), storage).vectors();
    schedule.invocations = invocations_with_prologue(items, schedule.team, target);
  }
  return choices;
}

}  // namespace pumice::codegen
