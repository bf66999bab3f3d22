#include "schedule/attention_tiles.hpp"

#include <algorithm>

#include "support/rounding.hpp"

namespace pumice::schedule {
namespace {

using passes::AttentionShape;
using target::MatrixUnit;
using enum target::UnitKind;

int64_t padded_head(const AttentionShape& shape, const MatrixUnit& unit, const Tile& tile) {
  return rounded_up(shape.head_size, head_granule(unit, tile));
}

int64_t padded_columns(const AttentionShape& shape, const MatrixUnit& unit, const Tile& tile) {
  return rounded_up(shape.value_size, column_granule(unit, tile));
}

/// How many float16 or bfloat16 parts an operand has.
int parts_of_an_operand(const MatrixUnit& unit) { return unit.splits_float32 ? 2 : 1; }

/// What the unit's template declares.
int64_t shared_bytes(const AttentionShape& shape, const MatrixUnit& unit, const Tile& tile) {
  const int64_t queries = tile.size(unit).m;
  const int64_t keys = keys_per_step(unit, tile);
  const int64_t head = padded_head(shape, unit, tile);
  const int64_t columns = padded_columns(shape, unit, tile);
  const int64_t parts = parts_of_an_operand(unit);
  const int64_t column_sizes = unit.splits_float32 ? 4 * columns : 0;
  if (unit.kind == known_layout) {
    const int64_t stages = (head + columns) * keys * tile.workers.k * tile.stages * parts * 2;
    const int64_t merged_rows = tile.workers.k == 1 ? 0 : tile.fragments.m * 2 * tile.workgroup_size(unit);
    return std::max({stages, merged_rows * columns, int64_t{16}}) + (merged_rows * 8) + column_sizes;
  }
  if (unit.kind == per_invocation) {
    const int64_t padding = std::max(8 / tile.fragments.k, 1);
    const int64_t operands =
        tile.fragments.k * (queries + padding + (tile.stages * std::max(keys + padding, columns)));
    return (16 * std::max(operands, units_for(tile.fragments.m, 4) * tile.workgroup_size(unit))) +
           (4 * queries) + 16;
  }
  const int width = unit.format.vector_width();
  const int64_t head_pitch = (parts * head / width) + 1;
  const int64_t stages = tile.stages * keys * (head_pitch + (parts * columns / width) + 1);
  const int64_t area_rows = tile.workers.volume() * unit.shape.m;
  const int64_t in_loop = stages + (area_rows * ((keys / 4) | 1));
  const int64_t vectors =
      tile.is_lean ? in_loop + (queries * head_pitch) : std::max(in_loop, queries * head_pitch);
  return (16 * vectors) + (4 * area_rows) + column_sizes;
}

/// Whether the unit's template gives right results with the tile. A tile may come from a damaged cache.
bool suits_template(const MatrixUnit& unit, const Tile& tile) {
  const int width = unit.format.vector_width();
  const int keys = keys_per_step(unit, tile);
  // For the repair, one word has a bit for each of a lane's queries, or with a lane layout for each block.
  if (unit.splits_float32 && (tile.stages == 0 || tile.fragments.m > (unit.layout ? 2 : 32))) return false;
  switch (unit.kind) {
    case per_invocation:
      return tile.workers.k == 1 && tile.stages < 2 && tile.fragments.n % width == 0 &&
             keys % (tile.fragments.k * width) == 0;
    case cooperative:
      // The lanes that share a query each take whole vectors of its weights.
      return tile.workers.k == 1 && tile.stages > 0 && keys % unit.shape.k == 0 &&
             unit.worker_size % unit.shape.m == 0 && keys % (width * unit.worker_size / unit.shape.m) == 0;
    case known_layout: return tile.workers.n == 1 && (tile.workers.k == 1 || !unit.splits_float32);
  }
  return false;
}

/// A step takes the longer of two times: the latency of one workgroup, and the time that the core needs for
/// the work of all its workgroups. The divisors are rates that were fitted on an NVIDIA H100.
Cycles estimated_cycles(const AttentionShape& shape, const MatrixUnit& unit, const Tile& tile) {
  const int64_t queries = tile.size(unit).m;
  const int64_t keys = keys_per_step(unit, tile) * int64_t{tile.workers.k};
  const int invocations = tile.workgroup_size(unit);
  const int64_t head = padded_head(shape, unit, tile);
  const int64_t width =
      (unit.kind == cooperative ? head * tile.workers.n : head) + padded_columns(shape, unit, tile);
  const int64_t fetching = (keys * width / 23) + (tile.stages == 2 ? keys * width * tile.workers.m / 90 : 0);
  // A per-invocation unit loads a vector for each of an invocation's queries and keys, and multiplies all
  // pairs.
  const auto [m, n, k] = tile.fragments;
  const int64_t per_score =
      unit.kind == per_invocation ? width * (20 + (60 * (m + n) / (m * n))) : width + 180;
  const int64_t computing = queries * keys * per_score * (unit.splits_float32 ? 3 : 1) / 2048;
  const int64_t rescaling = queries * tile.workers.k * width / 100;
  return {.resident = 1 << 20,
          .step_busy = static_cast<int>(fetching + computing + rescaling),
          .step_alone =
              static_cast<int>(700 + ((fetching + computing) * 4 / std::min((invocations / 32) + 1, 5))),
          .ends_busy = static_cast<int>(queries * tile.workers.k * width / 10)};
}

}  // namespace

int keys_per_step(const MatrixUnit& unit, const Tile& tile) {
  return tile.size(unit).n / (unit.kind == cooperative ? tile.workers.n : 1);
}

int head_granule(const MatrixUnit& unit, const Tile& tile) {
  return unit.fragment().k * (unit.kind == per_invocation ? tile.fragments.k : 1);
}

int column_granule(const MatrixUnit& unit, const Tile& tile) {
  return tile.workers.n * std::max(unit.fragment().n, 4);
}

int attention_registers(const AttentionShape& shape, const MatrixUnit& unit, const Tile& tile) {
  const auto head = static_cast<int>(padded_head(shape, unit, tile));
  const auto columns = static_cast<int>(padded_columns(shape, unit, tile));
  const auto [m, n, k] = tile.fragments;
  // Queries and results stay in registers. With one fragment of queries nothing smaller is left to choose.
  if (unit.kind == known_layout) return m == 1 ? 0 : (m * (head + columns)) - 1;
  if (unit.kind == per_invocation) {
    const int results = m * columns / tile.workers.n;
    const int scores = m * n;
    // Without shared memory, four words of values are loaded together for each of the invocation's columns.
    const int values = tile.stages == 0 ? 4 * results / m : 0;
    return results + scores + values + (unit.has_partial_sums ? std::max(results, scores) : 0) + (m * 6) +
           (tile.is_lean ? 20 : 40);
  }
  const int keys = keys_per_step(unit, tile);
  const int parts = parts_of_an_operand(unit);
  const int queries_and_prefetch =
      parts * ((m * unit.shape.m * head / 2) + (keys * (head + columns) / 2 / tile.workers.volume()));
  // One fragment of queries has its scores while the others have their dot products. With two parts, the
  // dot products alone take more, before they are joined.
  const int dots_and_scores = std::max(m + 1, m * parts) * unit.shape.m * keys;
  const int words = (m * unit.shape.m * (columns / tile.workers.n)) + dots_and_scores +
                    (tile.is_lean ? 0 : queries_and_prefetch);
  return (words / unit.worker_size) + 32;
}

bool was_measured(const ListedTile& listed, const passes::AttentionShape& shape) {
  return listed.measured && std::max(shape.head_size, shape.value_size) <= kCalibratedHeadSize;
}

std::vector<Tile> fitting_attention_tiles(const AttentionShape& shape, const MatrixUnit& unit,
                                          const target::DeviceFacts& device, const PerformanceModel& model) {
  std::vector<Tile> tiles;
  for (const ListedTile& listed : model.of(unit).attention_tiles) {
    const Tile& tile = listed.tile;
    if (suits_template(unit, tile) && tile.workgroup_size(unit) <= device.limits.workgroup_size &&
        shared_bytes(shape, unit, tile) <= device.limits.shared_bytes &&
        (was_measured(listed, shape) ||
         attention_registers(shape, unit, tile) <= device.cores.registers_per_invocation))
      tiles.push_back(tile);
  }
  return tiles;
}

Expr attention_cycles(const MatmulSize& size, const AttentionShape& shape, const MatrixUnit& unit,
                      const Tile& tile, const Context& context) {
  Cycles cycles = estimated_cycles(shape, unit, tile);
  if (const ListedTile* listed = find_tile(context.model.of(unit).attention_tiles, tile);
      listed != nullptr && listed->measured) {
    // The measurement is for one size of head. The estimate says how the time changes with that size.
    const Cycles calibrated =
        estimated_cycles({shape.queries, kCalibratedHeadSize, kCalibratedHeadSize}, unit, tile);
    const auto scaled = [&](int Cycles::* figure) {
      return static_cast<int>(int64_t{(*listed->measured).*figure} * (cycles.*figure) /
                              std::max(calibrated.*figure, 1));
    };
    cycles = {listed->measured->resident, scaled(&Cycles::step_busy), scaled(&Cycles::step_alone),
              scaled(&Cycles::ends_busy), listed->measured->ends_alone};
  }
  return cycles.of_dispatch(size.batches * ceil_div(size.m, tile.size(unit).m),
                            ceil_div(size.n, keys_per_step(unit, tile) * tile.workers.k), context.cores);
}

}  // namespace pumice::schedule
