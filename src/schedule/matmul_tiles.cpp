#include "schedule/matmul_tiles.hpp"

#include <algorithm>
#include <bit>
#include <utility>

#include "support/element_type.hpp"
#include "support/rounding.hpp"

namespace pumice::schedule {
namespace {

using target::MatrixUnit;
using enum target::UnitKind;

constexpr int kVectorBytes = 16;
constexpr int kRegistersToUnpack = 12;

int operand_bytes(const MatrixUnit& unit) { return bit_size(unit.operand_type()) / 8; }

// ---- Resources ----

/// The shared memory in which the workers along K add up their sums.
int64_t merged_vectors(const MatrixUnit& unit, const Tile& tile) {
  const Mnk size = tile.size(unit);
  return tile.workers.k > 1 ? int64_t{tile.workers.k} * size.m * size.n / 4 : 0;
}

/// What cooperative_store.glsl needs.
int64_t band_vectors(const MatrixUnit& unit, const Tile& tile) {
  return int64_t{tile.workers.volume()} * unit.shape.m * ((tile.size(unit).n / tile.workers.n / 4) + 1);
}

/// What matmul_direct.glsl declares.
int64_t shared_vectors_with_layout(const MatrixUnit& unit, const Tile& tile) {
  const Mnk size = tile.size(unit);
  const int64_t k_vectors = size.k / unit.format.vector_width();
  const int64_t operands = unit.layout.value().loads_through_shared_memory
                               ? (tile.stages * size.m * (k_vectors + 1)) + (tile.workers.volume() * 48)
                               : tile.stages * (size.m / 16) * (k_vectors / 4) * 68;
  return std::max(operands, merged_vectors(unit, tile));
}

/// The most that matmul_cooperative.glsl declares, whether or not the operands are K-major.
int64_t cooperative_shared_vectors(const MatrixUnit& unit, const Tile& tile) {
  const Mnk size = tile.size(unit);
  const auto operand = [&](int64_t lines) {
    return (lines * size.k / unit.format.vector_width()) + std::max<int64_t>(lines, size.k);
  };
  return std::max(tile.stages * (operand(size.m) + (tile.streams_b ? 0 : operand(size.n))),
                  band_vectors(unit, tile));
}

/// What split_matmul_direct.glsl or split_matmul_cooperative.glsl declares, with split_matmul.glsl.
int64_t split_shared_vectors(const MatrixUnit& unit, const Tile& tile) {
  const Mnk size = tile.size(unit);
  const int64_t k_vectors = size.k / unit.format.vector_width();
  const int64_t losses = size.m / 2;
  if (unit.kind == known_layout) {
    const int64_t blocks = int64_t{tile.stages} * (size.m / 16) * (k_vectors / 4);
    return std::max(blocks * 132, merged_vectors(unit, tile)) + (blocks * 4) + losses + 1;
  }
  const int64_t stage = ((size.m + size.n) * ((2 * k_vectors) + 1)) +
                        (int64_t{size.m} * ((tile.workers.k * unit.shape.n / 4) + 1));
  return std::max(tile.stages * stage, band_vectors(unit, tile)) + losses;
}

int scales_in_step(const Mnk& size) { return (size.m + size.n) * size.k / target::kScaledBlock; }

/// The most that matmul_per_invocation.glsl and block_scales.glsl declare.
int64_t per_invocation_shared_vectors(const MatrixUnit& unit, const Tile& tile) {
  const Mnk size = tile.size(unit);
  const int64_t k_vectors = size.k / unit.format.vector_width();
  const int64_t operands =
      tile.stages * k_vectors * (size.m + size.n + (2 * std::max<int64_t>(8 / k_vectors, 1)));
  const int64_t scales = unit.has_block_scales() ? tile.stages * scales_in_step(size) : 0;
  return std::max(operands, merged_vectors(unit, tile)) + units_for(scales, 4) +
         (unit.has_partial_sums ? 1 : 0);
}

int64_t shared_bytes(const MatrixUnit& unit, const Tile& tile) {
  if (unit.splits_float32) return kVectorBytes * split_shared_vectors(unit, tile);
  return kVectorBytes * (unit.kind == known_layout  ? shared_vectors_with_layout(unit, tile)
                         : unit.kind == cooperative ? cooperative_shared_vectors(unit, tile)
                                                    : per_invocation_shared_vectors(unit, tile));
}

/// One word has a bit for each vector that an invocation stores, and a power of two of lanes loads a block of
/// A.
bool suits_splitting(const MatrixUnit& unit, const Tile& tile) {
  const Mnk fragment = unit.fragment();
  const int64_t band = units_for(fragment.m * fragment.n * tile.fragments.n / 4, unit.worker_size);
  const unsigned block_lanes = tile.fragments.k * fragment.k / unit.format.vector_width();
  return !tile.streams_b && tile.fragments.m * band <= 32 && std::has_single_bit(block_lanes) &&
         std::cmp_less_equal(block_lanes, unit.worker_size) && (tile.stages > 0 || tile.fragments.k == 1);
}

/// Whether the unit's template gives right results with the tile. A tile may come from a damaged cache.
bool suits_template(const MatrixUnit& unit, const Tile& tile, const TileDemands& demands) {
  if (tile.streams_b && !(unit.kind == cooperative && demands.can_stream_b)) return false;
  if (demands.has_prologue && !std::has_single_bit<unsigned>(tile.workgroup_size(unit))) return false;
  if (unit.splits_float32 && !suits_splitting(unit, tile)) return false;
  switch (unit.kind) {
    case per_invocation:
      if (unit.has_block_scales() && tile.fragments.k * unit.shape.k % target::kScaledBlock != 0)
        return false;
      return tile.fragments.n % 4 == 0 && (demands.a_is_k_major || tile.fragments.m % 4 == 0);
    case cooperative: return tile.stages > 0;
    case known_layout:
      return tile.stages == 2 || (tile.stages == 0 && !unit.layout.value().loads_through_shared_memory);
  }
  return false;
}

// ---- Time ----

/// The coefficients of the estimate for a tile that has not been measured. Those of per-invocation units
/// describe a typical core. The others were fitted to times on an NVIDIA H100.
struct Rates {
  // What one core gets through in a cycle. A multiply is that of two words of operands, whatever their type.
  double multiplies;
  double fetched_bytes;
  double fragment_bytes;
  /// The cycles that a step along K takes at the least, however small it is.
  double step_latency;
  /// The number of multiplies in a cycle of one worker that runs alone.
  double multiplies_of_a_worker;
  // The number of accumulators that one core stores in a cycle, and the number that it adds up between the
  // workers along K.
  double stored_accumulators;
  double merged_accumulators;
  // The cycles that a workgroup takes to start and to end, and the further cycles for each accumulator of an
  // invocation.
  double latency;
  double latency_of_an_accumulator;
};

Rates rates_of(const MatrixUnit& unit) {
  if (unit.kind == per_invocation) return {128, 32, 400, 800, 0.5, 2, 11, 2000, 12};
  if (unit.format.operand == ElementType::int8) return {328.5, 73.2, 289, 838, 53.5, 7.93, 33.9, 2120, 79.6};
  return {685, 81.6, 582, 645, 104.5, 1.96, 32.2, 195, 31.2};
}

Cycles estimated_cycles(const MatrixUnit& unit, const Tile& tile, const target::Cores& cores) {
  const Rates rates = rates_of(unit);
  const Mnk size = tile.size(unit);
  const int invocations = tile.workgroup_size(unit);
  const int k_bytes = size.k * operand_bytes(unit);
  const int area = size.m * size.n;
  const int fetched = (size.m + size.n) * k_bytes;
  const int fragments =
      ((size.m * tile.workers.n * (tile.stages == 0 ? 2 : 1)) + (size.n * tile.workers.m)) * k_bytes;
  // Two words of parts take three multiplies.
  const int multiplies = area * k_bytes / 4 * (unit.splits_float32 ? 3 : 2) / 2;
  const int merged = tile.workers.k > 1 ? area * tile.workers.k : 0;
  const int registers = std::min(matmul_registers(unit, tile), cores.registers_per_invocation) * invocations;
  return {.resident = std::max(std::min({cores.registers / registers, cores.resident_workgroups,
                                         cores.resident_invocations / invocations}),
                               1),
          .step_busy = static_cast<int>((multiplies / rates.multiplies) + (fetched / rates.fetched_bytes) +
                                        (fragments / rates.fragment_bytes)),
          .step_alone = static_cast<int>(rates.step_latency +
                                         (multiplies / rates.multiplies_of_a_worker / tile.workers.volume())),
          .ends_busy =
              static_cast<int>((area / rates.stored_accumulators) + (merged / rates.merged_accumulators)),
          .ends_alone = static_cast<int>(
              rates.latency + (rates.latency_of_an_accumulator * area / invocations / tile.workers.k))};
}

}  // namespace

int matmul_registers(const MatrixUnit& unit, const Tile& tile) {
  const auto [m, n, k] = tile.fragments;
  const Mnk size = tile.size(unit);
  const auto prefetched = [&](int lines) {
    return tile.is_lean ? 0 : lines * size.k * operand_bytes(unit) / 4 / tile.workgroup_size(unit);
  };
  if (unit.kind == known_layout && unit.splits_float32)
    return (m * n * 16) + (n * k * 32) + (tile.stages == 0 ? m * k * 16 : prefetched(size.m)) + 56;
  if (unit.kind == known_layout)
    return (m * n * 16) + (n * k * 16) + (tile.stages == 0 ? m * k * 8 : (m * 4) + prefetched(size.m)) + 24;
  if (unit.kind == per_invocation) {
    return (m * n * (unit.has_partial_sums || unit.has_block_scales() ? 2 : 1)) + (m * 4) +
           (unit.has_block_scales() && tile.stages == 0 ? m + n : 0) +
           (tile.stages == 0 ? 0 : prefetched(size.m + size.n)) + (tile.is_lean ? 12 : 32);
  }
  const auto fragment = [&](int lines) {
    return lines * unit.shape.k * 4 / unit.format.vector_width() / unit.worker_size;
  };
  const int accumulators = unit.shape.m * unit.shape.n / unit.worker_size;
  if (unit.splits_float32) {
    return (((m * n) + 2) * accumulators) +
           (2 * k * (fragment(unit.shape.m) + (n * fragment(unit.shape.n)))) + prefetched(size.m + size.n) +
           24;
  }
  const int for_b = tile.streams_b ? fragment(unit.shape.n) * (tile.is_lean ? 1 : n * k)
                                   : fragment(unit.shape.n) + prefetched(size.n);
  return (m * n * accumulators) + (m * fragment(unit.shape.m)) + prefetched(size.m) + for_b + 24;
}

SpareRegisters spare_registers(const MatrixUnit& unit, const Tile& tile, const target::Cores& cores) {
  // Splitting float32 takes whatever registers a tile leaves.
  if (tile.is_lean || unit.splits_float32) return {};
  const Mnk size = tile.size(unit);
  const int spare = cores.registers_per_invocation - matmul_registers(unit, tile);
  // With a lane layout each worker prefetches its own B, and otherwise the workgroup shares that work.
  const int lines = size.m + (size.n * (unit.layout ? tile.workers.m : 1));
  return {spare, spare + (lines * size.k * operand_bytes(unit) / 4 / tile.workgroup_size(unit))};
}

ListedTile listed_matmul_tile(const MatrixUnit& unit, const Tile& tile, const PerformanceModel& model,
                              bool dequantises_b) {
  const ListedTile* found = find_tile(model.of(unit).matmul_tiles, tile);
  ListedTile listed = found != nullptr ? *found : ListedTile{tile};
  // Calibration times the unit without block scales, when a tile takes far fewer registers. With a lane
  // layout, quantised weights change a step just as much, as each worker unpacks its own.
  if (unit.has_block_scales() || (dequantises_b && unit.layout)) listed.measured.reset();
  return listed;
}

std::vector<Tile> fitting_matmul_tiles(const MatrixUnit& unit, const Context& context,
                                       const TileDemands& demands) {
  const target::Limits& limits = context.device.limits;
  std::vector<Tile> tiles;
  for (const ListedTile& listed : context.model.of(unit).matmul_tiles) {
    Tile tile = listed.tile;
    // A lane loads a step's weights at once. With one block along K that would be only 4 bytes of 4-bit ones,
    // so the tile gets more blocks.
    if (demands.dequantises_b && unit.layout && tile.stages == 0 && tile.fragments.k == 1) {
      // Eight workers along K with four blocks each would win the estimate over sixteen with two each. But
      // an H200 has decoded about a tenth faster with the sixteen, so such a tile is left out.
      if (tile.workers.k > 4) continue;
      tile.fragments.k = tile.fragments.m == 1 ? 4 : 2;
    }
    // Partial sums are not live while a step is staged, which leaves their registers for the unpacking.
    const bool unpacks_beside_sums = demands.dequantises_b && unit.kind == per_invocation && tile.is_lean &&
                                     !unit.has_partial_sums && !unit.has_block_scales();
    const int registers = matmul_registers(unit, tile) + (unpacks_beside_sums ? kRegistersToUnpack : 0);
    if (std::ranges::count(tiles, tile) == 0 && suits_template(unit, tile, demands) &&
        tile.workgroup_size(unit) <= limits.workgroup_size &&
        shared_bytes(unit, tile) + demands.reserved_bytes <= limits.shared_bytes &&
        (listed_matmul_tile(unit, listed.tile, context.model, demands.dequantises_b).measured ||
         registers <= context.device.cores.registers_per_invocation))
      tiles.push_back(tile);
  }
  return tiles;
}

Expr matmul_cycles(const MatmulSize& size, const MatrixUnit& unit, const Tile& tile, const Context& context,
                   bool dequantises_b) {
  const UnitModel& model = context.model.of(unit);
  const std::optional<Cycles> measured =
      listed_matmul_tile(unit, tile, context.model, dequantises_b).measured;
  const bool is_measured = measured.has_value();
  const Cycles cycles = measured ? *measured : estimated_cycles(unit, tile, context.device.cores);
  const Mnk tile_size = tile.size(unit);
  const Expr workgroups =
      size.batches * ceil_div(size.m, tile_size.m) * ceil_div(size.n, tile_size.n) * tile.k_splits;
  const Expr steps = ceil_div(size.k, tile_size.k * tile.k_splits);
  Expr matmul = cycles.of_dispatch(workgroups, steps, context.cores);
  // Calibration repeats one matmul, which finds its weights in the cache. In a model, the first workgroups
  // wait for device memory in every step, and a step on cooperative matrices is too short to hide that.
  // Nor is a step of a few rows by quantised weights, whose loads are short.
  constexpr int kMemoryLatency = 700;
  constexpr int kFewRows = 32;
  if ((is_measured || (dequantises_b && tile_size.m <= kFewRows)) && unit.kind != per_invocation) {
    matmul = max(matmul, (steps * (std::max(cycles.step_busy, cycles.step_alone) + kMemoryLatency)) +
                             cycles.ends_busy + cycles.ends_alone);
  }
  if (tile.k_splits == 1) return matmul;
  const Expr partial_bytes =
      size.batches * size.m * size.n * (tile.k_splits * byte_size(unit.format.accumulator));
  return matmul + model.merge.cycles + (partial_bytes / (context.cores * model.merge.bytes_per_cycle));
}

}  // namespace pumice::schedule
