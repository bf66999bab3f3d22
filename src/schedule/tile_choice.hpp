// Chooses among the tiles of a matmul or of attention, from measurements where there are any and otherwise
// from estimates.
#pragma once

#include <functional>

#include "schedule/context.hpp"

namespace pumice::schedule {

/// The tiles that one kernel could use.
struct TileSpace {
  MatmulSize size;
  target::MatrixUnit unit;
  /// The tiles that fit the device, without split-K. There is at least one.
  std::vector<Tile> tiles;
  /// The time that a tile is expected to take at some size, in any unit.
  std::function<Expr(const MatmulSize&, const Tile&)> cost;
  /// An estimate of a tile's registers in each invocation.
  std::function<int(const Tile&)> registers;
  /// Whether a tile's cost rests on a measurement. That then counts for more than the driver's report of
  /// spills.
  std::function<bool(const Tile&)> was_measured;
  /// The values of `Tile::k_splits` above 1 that are worth estimating for a tile at a fixed size. May be
  /// empty.
  std::function<std::vector<int>(const MatmulSize&, const Tile&)> splits_to_try{};
  /// The condition on the dimensions under which a tile with split-K gives right results. May be empty if
  /// there are none.
  std::function<Expr(const Tile&)> may_split{};
};

/// A kernel of fixed size gets one candidate. One with dynamic sizes gets the few tiles that win as its size
/// grows. Tiles that `pumice tune` has measured come first. Tiles with fewer registers follow, to take over
/// if the driver reports spills. `dispatches_for` makes the dispatches of a tile.
Candidates tiled_candidates(const Kernel& kernel, const TileSpace& space, const Context& context,
                            const std::function<std::vector<Dispatch>(const Tile&)>& dispatches_for);

/// The number of columns that one store of a tiled kernel writes: 8 if they are float16 or 8-bit integers and
/// there are enough, else 4.
int store_width_of(const Kernel& kernel, const passes::MatmulAxes& axes, const passes::StorageMap& storage);

}  // namespace pumice::schedule
