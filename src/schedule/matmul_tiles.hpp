// Which tiles of a matmul fit a device, and how long each is expected to take.
#pragma once

#include "schedule/context.hpp"

namespace pumice::schedule {

/// The tiles that the performance model lists for the unit, without those that exceed the device's limits.
/// `reserved_bytes` of shared memory are taken already.
std::vector<Tile> fitting_matmul_tiles(const target::MatrixUnit& unit, const Context& context,
                                       int64_t reserved_bytes = 0);

/// In cycles of one core. With split-K, the merge is included.
Expr matmul_cycles(const MatmulSize& size, const target::MatrixUnit& unit, const Tile& tile,
                   const Context& context);

}  // namespace pumice::schedule
