// What the scheduler believes about a device's speed. Nothing here affects which results are right, and no
// other stage of the compiler reads it.
#pragma once

#include <memory>
#include <vector>

#include "schedule/tile.hpp"

namespace pumice::schedule {

/// The coefficients of the estimate in matmul_tiles.cpp. They were fitted to measured times, so they tell
/// which tile wins better than they describe the hardware.
struct MatmulRates {
  // What one core gets through in a cycle.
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

/// When split-K pays. The defaults are cautious, and serve the units for which nothing was measured.
struct SplitKModel {
  /// The tiles to consider with split-K. If this is empty, all the unit's tiles are considered.
  std::vector<Tile> tiles{};
  /// What the merge adds to the estimate of a matmul: a fixed number of cycles for its barrier and dispatch,
  /// and the time to write and read the partial sums, at this many bytes for each core and cycle.
  int merge_cycles = 5000;
  int merged_bytes_per_cycle = 3;
};

/// The tiles that are worth trying on one kind of matrix unit.
struct UnitModel {
  target::UnitKind kind;
  /// If absent, this model serves the units of any operand type.
  std::optional<ElementType> operand;
  /// At least one must fit the weakest device that has such a unit.
  std::vector<Tile> matmul_tiles;
  std::vector<Tile> attention_tiles;
  /// Absent if they have not been fitted, which leaves a rougher estimate.
  std::optional<MatmulRates> rates;
  SplitKModel split_k{};
};

struct PerformanceModel {
  /// A matrix unit gets the first of these that matches it.
  std::vector<UnitModel> units;
  /// Take the first tile that fits, and the smallest workgroups. That suits a software driver, whose compile
  /// time grows steeply with the size of a shader.
  bool minimises_compile_time = false;
  /// A driver takes about a third of a second to compile each tiled shader. So a kernel with dynamic sizes
  /// gets a further tile only if that is this many times as fast at some size.
  double least_gain_of_a_variant = 1.2;

  /// A reduction is split among workgroups from this many iterations on, if it has too few results to fill
  /// the device.
  int64_t fewest_iterations_to_split = 32768;
  /// The same for a reduction over several channels, as in a group norm, however many results it has.
  int64_t fewest_iterations_to_split_by_channel = 2048;
  /// The number of iterations that each split of such a reduction takes.
  int64_t iterations_per_split = 512;

  /// Every workgroup of a GEMV repeats its prologue. Beyond these limits that takes longer than a dispatch of
  /// its own.
  int64_t most_columns_with_prologue = 16384;
  int64_t most_bytes_in_prologue = 64 << 10;
  int64_t most_operations_in_prologue = 128 << 10;

  /// Packing an operand that is no weight costs a dispatch and a copy in every run. That pays only if M is at
  /// least the first of these, N and K at least the second, and the count of multiplies at least the third.
  int64_t fewest_rows_to_pack = 2048;
  int64_t shortest_side_to_pack = 256;
  int64_t fewest_multiplies_to_pack = int64_t{1} << 31;

  /// What `pumice tune` has measured, or is measuring, on this device. May be null.
  std::shared_ptr<const Tuning> tuning{};

  [[nodiscard]] const UnitModel& of(const target::MatrixUnit& unit) const;
};

/// For any GPU. Its rates were fitted to the times that `pumice tune --json` gave on an NVIDIA H100. Its
/// costs of split-K were fitted to chains of matmuls, with and without splits, on an H200.
const PerformanceModel& gpu_model();
/// For software drivers, and for the candidates that take over when a driver cannot compile a shader.
const PerformanceModel& small_shader_model();

}  // namespace pumice::schedule
