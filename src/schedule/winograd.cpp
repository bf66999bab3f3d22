#include "schedule/winograd.hpp"

#include <algorithm>
#include <ranges>

#include "schedule/schedule.hpp"

namespace pumice::schedule {

passes::WinogradLimits winograd_limits(const target::DeviceFacts& device, const PerformanceModel& model) {
  // Cooperative matrices multiply so fast that the transforms would cost more than they save.
  const std::vector<target::MatrixUnit> units = model.units_of(device);
  const auto preferred = std::ranges::find_if(units, [](const target::MatrixUnit& unit) {
    return unit.operand_type() == ElementType::float16 || unit.format.operand == ElementType::float32;
  });
  if (preferred == units.end() || preferred->kind != target::UnitKind::per_invocation) return {};
  constexpr int64_t kBytesPerElement = 2;
  return {.fewest_channels = model.winograd_channels,
          .fewest_tiles = model.fewest_winograd_tiles,
          .most_elements =
              std::min(model.most_winograd_elements, device.limits.bytes_per_binding() / kBytesPerElement)};
}

std::optional<Expr> axis_with_shared_loads(const Kernel& kernel) {
  constexpr size_t kFewestLoads = 4;
  constexpr int kCoarsening = LoopMapping::kCoarsening;
  if (!is_elementwise(kernel) || !kernel.vector_axis) return std::nullopt;
  const std::vector<Expr> all_loads = expr::loads_in(kernel.value);
  for (const Expr& axis : std::views::reverse(kernel.outer)) {
    if (axis == kernel.vector_axis || axis[0].bounds().high <= kCoarsening) continue;
    // A broadcast operand is shared too, but it costs too little to matter.
    const uint64_t both = axis.axes() | kernel.vector_axis->axes();
    std::vector<Expr> loads = all_loads;
    std::erase_if(loads, [&](const Expr& load) { return (load.axes() & both) != both; });
    if (loads.size() < kFewestLoads) continue;
    const Expr first = unused_axis(kernel, ceil_div(axis[0], kCoarsening)) * kCoarsening;
    std::unordered_set<Expr> distinct;
    for (int neighbour = 0; neighbour < kCoarsening; ++neighbour) {
      for (const Expr& load : loads) distinct.insert(expr::substitute(load, axis, first + neighbour));
    }
    if (distinct.size() * 2 <= loads.size() * kCoarsening) return axis;
  }
  return std::nullopt;
}

}  // namespace pumice::schedule
