// What the scheduler believes about a device's speed. Nothing here affects which results are right, and no
// other stage of the compiler reads it.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "expr/expr.hpp"
#include "schedule/tile.hpp"
#include "target/device_facts.hpp"

namespace pumice::schedule {

/// The time that one workgroup takes, in cycles of a nominal 1.75 GHz. A core runs several workgroups at a
/// time, whose latencies overlap, so each phase has two figures: how long it keeps the core busy, and how
/// long it takes if the workgroup is alone.
struct Cycles {
  /// How many workgroups a core runs at a time.
  int resident = 1;
  // For one step along K, or one tile of keys.
  int step_busy = 0;
  int step_alone = 0;
  // For the start and the final stores together.
  int ends_busy = 0;
  int ends_alone = 0;

  /// The time of a whole dispatch, in which each workgroup takes `steps`.
  [[nodiscard]] expr::Expr of_dispatch(const expr::Expr& workgroups, const expr::Expr& steps,
                                       int cores) const;
  bool operator==(const Cycles&) const = default;
};

struct ListedTile {
  Tile tile;
  /// Whether to consider the tile with split-K too.
  bool may_split = false;
  /// What calibration has measured. For attention, that is with heads of `kCalibratedHeadSize`. Without it,
  /// the cycles are estimated from the tile's shape.
  std::optional<Cycles> measured{};

  bool operator==(const ListedTile&) const = default;
};

inline constexpr int kCalibratedHeadSize = 64;

/// What the merge of split-K adds to the estimate of a matmul. The defaults are cautious, for devices on
/// which it was never measured.
struct MergeCost {
  /// For its barrier and dispatch.
  int cycles = 5000;
  /// How many bytes of partial sums a core writes and reads again in a cycle.
  int bytes_per_cycle = 3;

  bool operator==(const MergeCost&) const = default;
};

/// The tiles that are worth trying on one matrix unit.
struct UnitModel {
  /// As `MatrixUnit::name`.
  std::string unit;
  std::vector<ListedTile> matmul_tiles{};
  std::vector<ListedTile> attention_tiles{};
  MergeCost merge{};

  bool operator==(const UnitModel&) const = default;
};

struct PerformanceModel {
  /// In order of preference. A matrix unit that is not listed is not used. Each universal unit must be
  /// listed, with a tile that fits the weakest device.
  std::vector<UnitModel> units{};
  /// The count serves where the driver does not tell it.
  target::Cores cores{};
  /// The subgroup size that the tiles are made for, where a device offers a choice.
  int subgroup_size = 32;
  /// A tile that the driver spills more registers for gives way to a smaller one, unless it was measured.
  int tolerated_spills = 0;
  /// So does a tile of which the driver says that fewer subgroups fit a SIMD at a time.
  int fewest_subgroups = 0;
  /// If above 0, a reduction with more iterations for each invocation stays a loop, whatever the driver would
  /// do. Mesa's drivers move all the loads of an unrolled loop to its start, and then spill.
  int most_unrolled_iterations = 0;
  /// 1 if the matrix units are known to round their sums toward zero, which split float32 then makes up for.
  int truncates_sums = 0;
  /// Take the first tile that fits, and the smallest workgroups. That suits a software driver, whose compile
  /// time grows steeply with the size of a shader.
  bool minimises_compile_time = false;
  /// A driver takes about a third of a second to compile each tiled shader. So a kernel with dynamic sizes
  /// gets a further tile only if that is this many times as fast at some size.
  double least_gain_of_a_variant = 1.2;

  /// A reduction is split among workgroups from this many iterations on, if it has too few results to fill
  /// the device.
  int64_t fewest_iterations_to_split = 32768;
  /// The same for a reduction over the pixels of a channels-last image, however many results it has.
  int64_t fewest_iterations_to_split_by_channel = 2048;
  /// The number of iterations that each split takes if its vectors lie across the results. If they lie along
  /// the loop, it takes 8 times as many.
  int64_t iterations_per_split = 256;

  /// Every workgroup of a GEMV repeats its prologue. Beyond these limits that takes longer than a dispatch of
  /// its own.
  int64_t most_columns_with_prologue = 16384;
  int64_t most_bytes_in_prologue = 64 << 10;
  int64_t most_operations_in_prologue = 128 << 10;

  /// Attention with wider heads stays three kernels. Its matmuls are then large enough to hide the traffic of
  /// the scores, and a fused kernel would have too few queries in a tile.
  int64_t widest_fused_head = 192;

  /// Packing an operand that is no weight costs a dispatch and a copy in every run. That pays only if M is at
  /// least the first of these, N and K at least the second, and the count of multiplies at least the third.
  int64_t fewest_rows_to_pack = 2048;
  int64_t shortest_side_to_pack = 256;
  int64_t fewest_multiplies_to_pack = int64_t{1} << 31;

  /// From this many rows on, a product with quantised weights is faster with int8 activations than with
  /// float16, unless the device has cooperative matrices. 0 means never.
  int int8_activation_rows = 0;

  /// A 3x3 convolution takes Winograd's form from this many input and output channels on, or never if this is
  /// 0. The multiplies that it saves grow with their product, and the cost of the transforms with their sum.
  int winograd_channels = 0;
  /// With fewer 2x2 tiles, reading the weights takes most of the time, and Winograd's are 16/9 as large.
  int64_t fewest_winograd_tiles = 32;
  /// Bounds the memory of each transformed tensor, which is four times as large as the image.
  int64_t most_winograd_elements = int64_t{1} << 27;

  /// What `pumice tune` has measured, or is measuring, on this device. May be null.
  std::shared_ptr<const Tuning> tuning{};

  /// The unit must be listed.
  [[nodiscard]] const UnitModel& of(const target::MatrixUnit& unit) const;
  /// The device's units that are listed, in order of preference.
  [[nodiscard]] std::vector<target::MatrixUnit> units_of(const target::DeviceFacts& device) const;
};

/// Returns the entry of a tile, whatever its number of splits, or null.
const ListedTile* find_tile(const std::vector<ListedTile>& tiles, Tile tile);

}  // namespace pumice::schedule
