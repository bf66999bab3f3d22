// How the loops of a kernel are spread over invocations.
#pragma once

#include <algorithm>

#include "codegen/lanes.hpp"

namespace pumice::codegen {

/// The most steps that one invocation takes alone when there are items enough to fill the device.
inline constexpr int64_t kShortLoop = 32;
/// Neighbouring windows overlap, as the columns of a product share their row, so an invocation that computes
/// several loads less for each.
inline constexpr int kNeighboursAtOnce = 4;

struct Schedule {
  int team = 1;
  /// If set, an item is `kNeighboursAtOnce` neighbours along this axis.
  std::optional<Expr> coarsened_axis{};
  int invocations = 128;

  /// What counts the items along it.
  [[nodiscard]] Expr coarse_axis() const {
    return expr::axis(expr::kMostAxes - 1, expr::ceil_div(coarsened_axis.value()[0], kNeighboursAtOnce));
  }
  [[nodiscard]] ir::Indices item_axes(ir::Indices outer) const {
    if (coarsened_axis) std::ranges::replace(outer, *coarsened_axis, coarse_axis());
    return outer;
  }
};

struct ScheduleChoice {
  /// Whether it beats the choices after it.
  Expr is_best;
  Schedule schedule;
};

std::vector<ScheduleChoice> schedules_for(const passes::Kernel& kernel, const passes::StorageMap& storage,
                                          const Target& target);

/// Counts through some of the kernel's axes, in vectors if its vector axis is among them.
Counter counter_over(const passes::Kernel& kernel, ir::Indices axes, const passes::StorageMap& storage);
/// Whether the store runs over the inner axes too.
bool stores_rows(const passes::Kernel& kernel);

}  // namespace pumice::codegen
