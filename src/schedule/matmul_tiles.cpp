#include "schedule/matmul_tiles.hpp"

#include <algorithm>

#include "support/element_type.hpp"
#include "support/fail.hpp"

namespace pumice::schedule {
namespace {

using target::MatrixUnit;

constexpr int kVectorBytes = 16;

/// What matmul_direct.glsl declares.
int shared_bytes_with_layout(const MatrixUnit& unit, const Tile& tile) {
  const Mnk size = tile.size(unit);
  const int k_vectors = size.k / unit.format.vector_width();
  const int operand_vectors = unit.layout.value().loads_through_shared_memory
                                  ? (tile.stages * size.m * (k_vectors + 1)) + (tile.workers.volume() * 48)
                                  : tile.stages * (size.m / 16) * (k_vectors / 4) * 68;
  const int partial_sum_bytes = tile.workers.k > 1 ? tile.workers.k * size.m * size.n * 4 : 0;
  return std::max(operand_vectors * kVectorBytes, partial_sum_bytes);
}

/// The most that matmul_shared.glsl declares, whether or not the operands are K-major.
int shared_bytes_without_layout(const MatrixUnit& unit, const Tile& tile) {
  const Mnk size = tile.size(unit);
  const auto operand_vectors = [&](int m_or_n) {
    return (m_or_n * size.k / unit.format.vector_width()) + std::max(m_or_n, size.k);
  };
  const int band_vectors = tile.workers.k * tile.workers.m * unit.fragment().m * ((size.n / 4) + 1);
  return kVectorBytes *
         std::max(tile.stages * (operand_vectors(size.m) + operand_vectors(size.n)), band_vectors);
}

/// The cycles that one workgroup takes. A core runs several workgroups at a time, whose latencies overlap, so
/// each phase has two figures: how long it keeps the core busy, and how long it takes if the workgroup is
/// alone.
struct Cycles {
  /// How many workgroups a core runs at a time.
  int resident;
  // For one step along K.
  int step_busy;
  int step_alone;
  // For the start and the final stores together.
  int ends_busy;
  int ends_alone;
};

/// Estimates the registers of one invocation: accumulators, operand fragments, prefetched operands, and a few
/// for addresses.
int registers_of(const MatrixUnit& unit, const Tile& tile) {
  const auto [m, n, k] = tile.fragments;
  const Mnk size = tile.size(unit);
  const auto prefetched = [&](int lines) {
    return lines * size.k * 4 / unit.format.vector_width() / tile.workgroup_size(unit);
  };
  const int accumulators = m * n * 16;
  if (!unit.layout) return accumulators + (m * 16) + prefetched(size.m + size.n) + 32;
  const int for_a = tile.stages == 0 ? m * k * 8 : (m * 4) + prefetched(size.m);
  return accumulators + (n * k * 16) + for_a + 24;
}

Cycles fitted_cycles(const MatrixUnit& unit, const Tile& tile, const MatmulRates& rates,
                     const target::Cores& cores) {
  const Mnk size = tile.size(unit);
  const int invocations = tile.workgroup_size(unit);
  const int element_bytes = kVectorBytes / unit.format.vector_width();
  const int area = size.m * size.n;
  const int fetched = (size.m + size.n) * size.k * element_bytes;
  const int fragments = ((size.m * tile.workers.n * (tile.stages == 0 ? 2 : 1)) + (size.n * tile.workers.m)) *
                        size.k * element_bytes;
  // Tensor cores take the same time for a word of operands, whatever their type. The rates count float16
  // multiplies.
  const int multiplies = unit.layout ? size.volume() * element_bytes / 2 : size.volume();
  const int merged = tile.workers.k > 1 ? area * tile.workers.k : 0;
  const int registers = std::min(registers_of(unit, tile), cores.registers_per_invocation) * invocations;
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

/// For cooperative matrices of unknown layout, whose registers cannot be counted. It assumes that any number
/// of workgroups fit a core.
Cycles rough_cycles(const MatrixUnit& unit, const Tile& tile) {
  constexpr int kMemoryLatency = 700;
  const Mnk size = tile.size(unit);
  const int step = std::max((size.m + size.n) * size.k / 20, size.volume() / 1200) + 30;
  return {.resident = 1 << 20,
          .step_busy = step,
          .step_alone = kMemoryLatency + (step / 2),
          .ends_busy = (size.m * size.n * (tile.workers.k + 2) / 24) + 100,
          .ends_alone = tile.fragments.m * kMemoryLatency / 2};
}

}  // namespace

std::vector<Tile> fitting_matmul_tiles(const MatrixUnit& unit, const Context& context,
                                       int64_t reserved_bytes) {
  const target::Limits& limits = context.device.limits;
  std::vector<Tile> tiles;
  for (const Tile& tile : context.model.of(unit).matmul_tiles) {
    ensure(tile.size(unit).n % 8 == 0, "a tile is a whole number of stores wide");
    const int shared_bytes =
        unit.layout ? shared_bytes_with_layout(unit, tile) : shared_bytes_without_layout(unit, tile);
    if (tile.workgroup_size(unit) <= limits.workgroup_size &&
        shared_bytes + reserved_bytes <= limits.shared_bytes)
      tiles.push_back(tile);
  }
  return tiles;
}

Expr matmul_cycles(const MatmulSize& size, const MatrixUnit& unit, const Tile& tile, const Context& context) {
  const UnitModel& model = context.model.of(unit);
  const std::optional<MatmulRates>& rates = model.rates;
  const Cycles cycles =
      rates ? fitted_cycles(unit, tile, *rates, context.device.cores) : rough_cycles(unit, tile);
  const Mnk tile_size = tile.size(unit);
  const Expr workgroups =
      size.batches * ceil_div(size.m, tile_size.m) * ceil_div(size.n, tile_size.n) * tile.k_splits;
  const Expr per_core = ceil_div(workgroups, context.cores);
  const Expr rounds = ceil_div(per_core, cycles.resident);
  const Expr steps = ceil_div(size.k, tile_size.k * tile.k_splits);
  Expr matmul = (steps * max(per_core * cycles.step_busy, rounds * cycles.step_alone)) +
                (per_core * cycles.ends_busy) + (rounds * cycles.ends_alone);
  if (tile.k_splits == 1) return matmul;
  const Expr partial_bytes =
      size.batches * size.m * size.n * (tile.k_splits * byte_size(unit.format.accumulator));
  return matmul + model.split_k.merge_cycles +
         (partial_bytes / (context.cores * model.split_k.merged_bytes_per_cycle));
}

}  // namespace pumice::schedule
