// The tile of a matmul or of attention, and the tiles that `pumice tune` has measured.
#pragma once

#include <array>
#include <map>

#include "support/digest.hpp"
#include "target/matrix_unit.hpp"

namespace pumice::schedule {

using target::Mnk;

/// How a matmul is divided among workgroups, and each workgroup's part among its workers. For attention, M
/// counts queries and N keys; attention_tiles.hpp says what the other numbers mean there.
struct Tile {
  Mnk workers;
  /// How many of the matrix unit's fragments one worker multiplies in each step along K.
  Mnk fragments;
  /// How many steps' operands shared memory holds. With 2, the next step's are written while this step's are
  /// read, which saves a barrier. With 0, operands do not pass through shared memory.
  int stages = 1;
  /// Split-K: how many workgroups share each tile of the result. Above 1, a second dispatch adds up their
  /// partial sums.
  int k_splits = 1;
  /// A lean tile neither prefetches operands into registers nor unrolls a step. It relies on other workgroups
  /// to hide its latency, and suits GPUs that have few registers for each invocation.
  bool is_lean = false;
  /// For cooperative matrices of unknown layout: whether fragments of B are loaded straight from packed
  /// weights, and not through shared memory.
  bool streams_b = false;

  /// The number of elements that a workgroup covers in one step along K.
  [[nodiscard]] Mnk size(const target::MatrixUnit& unit) const {
    const Mnk fragment = unit.fragment();
    return {workers.m * fragments.m * fragment.m, workers.n * fragments.n * fragment.n,
            workers.k * fragments.k * fragment.k};
  }
  [[nodiscard]] int workgroup_size(const target::MatrixUnit& unit) const {
    return workers.volume() * unit.worker_size;
  }
  auto operator<=>(const Tile&) const = default;
};

/// Identifies a tiled kernel at one size.
struct Workload {
  /// A digest of what the kernel computes and of its matrix unit. Layers of a model that do the same work
  /// have the same digest.
  Digest kernel;
  /// Batches, M, N and K. For attention: batches, queries, keys and the head size.
  std::array<int64_t, 4> size{};

  auto operator<=>(const Workload&) const = default;
};

struct Tuning {
  /// The fastest tile that was measured for each workload. It overrides the performance model's estimate.
  std::map<Workload, Tile> winners;
  /// `pumice tune` sets this to 0, 1, 2 and so on. Each kernel then uses that one of its possible tiles, or
  /// its default if it has fewer.
  std::optional<size_t> trial;
};

}  // namespace pumice::schedule
