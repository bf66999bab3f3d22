#include "schedule/performance_model.hpp"

#include <algorithm>

#include "support/fail.hpp"

namespace pumice::schedule {

expr::Expr Cycles::of_dispatch(const expr::Expr& workgroups, const expr::Expr& steps, int cores) const {
  const expr::Expr per_core = ceil_div(workgroups, cores);
  const expr::Expr rounds = ceil_div(per_core, resident);
  return (steps * max(per_core * step_busy, rounds * step_alone)) + (per_core * ends_busy) +
         (rounds * ends_alone);
}

const UnitModel& PerformanceModel::of(const target::MatrixUnit& unit) const {
  const auto found = std::ranges::find(units, unit.name, &UnitModel::unit);
  ensure(found != units.end(), "only the matrix units that the performance model lists are used");
  return *found;
}

std::vector<target::MatrixUnit> PerformanceModel::units_of(const target::DeviceFacts& device) const {
  std::vector<target::MatrixUnit> listed;
  for (const UnitModel& model : units) {
    const auto found = std::ranges::find(device.matrix_units, model.unit, &target::MatrixUnit::name);
    if (found != device.matrix_units.end()) listed.push_back(*found);
  }
  return listed;
}

const ListedTile* find_tile(const std::vector<ListedTile>& tiles, Tile tile) {
  tile.k_splits = 1;
  const auto found = std::ranges::find(tiles, tile, &ListedTile::tile);
  return found == tiles.end() ? nullptr : &*found;
}

}  // namespace pumice::schedule
