// Which tiles of a matmul fit a device, and how long each is expected to take.
#pragma once

#include "schedule/context.hpp"

namespace pumice::schedule {

/// What a kernel asks of its tiles, besides that they fit the device.
struct TileDemands {
  /// Shared memory that is taken already.
  int64_t reserved_bytes = 0;
  bool a_is_k_major = true;
  /// Whether B is packed such that `Tile::streams_b` works.
  bool can_stream_b = false;
  /// As `MatmulOperand::is_dequantised`.
  bool dequantises_b = false;
  /// A prologue's reductions halve the workgroup in each round, so its size must be a power of two.
  bool has_prologue = false;
};

/// The tiles that the performance model lists for the unit, without those that exceed the device's limits or
/// that its template cannot use.
std::vector<Tile> fitting_matmul_tiles(const target::MatrixUnit& unit, const Context& context,
                                       const TileDemands& demands = {});

/// Estimates the registers of one invocation: accumulators, operands, prefetched operands, and a few for
/// addresses.
int matmul_registers(const target::MatrixUnit& unit, const Tile& tile);

SpareRegisters spare_registers(const target::MatrixUnit& unit, const Tile& tile, const target::Cores& cores);

/// In cycles of one core. With split-K, the merge is included.
Expr matmul_cycles(const MatmulSize& size, const target::MatrixUnit& unit, const Tile& tile,
                   const Context& context, bool dequantises_b = false);

/// The tile's entry in the performance model, or a bare one if it has none.
ListedTile listed_matmul_tile(const target::MatrixUnit& unit, const Tile& tile, const PerformanceModel& model,
                              bool dequantises_b = false);

}  // namespace pumice::schedule
