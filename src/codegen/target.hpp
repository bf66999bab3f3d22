// All that the compiler knows of a device. Tests invent their own.
#pragma once

#include <bit>
#include <cstdint>
#include <limits>
#include <optional>
#include <vector>

namespace pumice::codegen {

/// Sizes along the rows and columns of a matrix product, and along the depth that it sums over.
struct Extent3 {
  int rows = 1;
  int columns = 1;
  int depth = 1;

  [[nodiscard]] int volume() const { return rows * columns * depth; }
  bool operator==(const Extent3&) const = default;
};

/// How a workgroup divides its part of a matrix product. A worker is a subgroup with cooperative
/// matrices, and one invocation with 4x4 fragments in registers without them.
struct Tile {
  Extent3 workers;
  /// What one worker multiplies for each tile that is staged in shared memory.
  Extent3 fragments;
  /// With 2, the next tile is written while this one is read, which saves a barrier. With 0 nothing is
  /// staged.
  int stages = 1;

  bool operator==(const Tile&) const = default;
};

/// Whether cooperative matrices lie in registers as shaders/quads.glsl says. Tests emulate that.
enum class Quads : uint8_t { none, native, emulated };

/// How a shader converts between float32 and float16; see shaders/prelude_half.glsl.
enum class HalfConversion : uint8_t {
  /// Exact on any device.
  by_integers,
  /// The device's own instructions, with the execution modes that make them exact.
  native,
  /// The same on a driver that keeps subnormals, but cannot be asked to.
  native_without_subnormal_mode,
};

struct Tuning;

/// The defaults are what every Vulkan 1.1 device in use can do. A fact about the device that is added here
/// belongs in `runtime::describe` and `runtime::lowered_to` as well.
struct Target {
  int group_invocations = 128;
  int shared_bytes = 16384;
  int storage_buffers = 8;
  int push_bytes = 128;
  int64_t groups_per_axis = 65535;
  int64_t binding_bytes = int64_t{128} << 20;
  int64_t binding_alignment = 256;

  /// Multiprocessors or compute units.
  int cores = 16;
  /// The most work for one submission, in operations, and what moving a byte counts as.
  double submission_cost = std::numeric_limits<double>::infinity();
  double cost_per_byte = 1;
  /// For a driver whose compiler has failed, or one on the CPU, whose compile time grows steeply with the
  /// size of a tile.
  bool wants_small_shaders = false;
  bool has_float64 = false;
  bool has_integer_dot_product = false;
  /// Whether a shader can ask that infinities and NaNs are not optimised away.
  bool can_preserve_specials = false;
  /// Whether it can ask that float32 results round to nearest even. Vulkan lets a device round toward zero.
  bool can_round_to_even = false;
  HalfConversion half_conversion = HalfConversion::by_integers;

  /// The shape of a cooperative product of float16 matrices with float32 sums, if there is one.
  std::optional<Extent3> fragment;
  Quads quads = Quads::none;
  /// Whether those take signed bytes too.
  bool quads_take_bytes = false;
  int subgroup_size = 1;
  /// Whether a shader can have full subgroups of that size, and exchange values within them.
  bool has_shuffles = false;

  /// Whether shaders get only the bare dynamic sizes, and work out the rest. Set for a kernel that needs it.
  bool passes_only_symbols = false;
  /// Whether they come in a uniform block, which unlike push constants can change under a recording.
  bool has_parameter_buffer = false;

  /// What was measured, or is being measured, on this device. It must outlive the compile.
  const Tuning* tuning = nullptr;
  /// If set, every tiled kernel uses this tile in place of the table's. For tests.
  std::optional<Tile> forced_tile;

  /// A tensor that is larger than this takes several bindings.
  [[nodiscard]] int64_t part_bytes() const {
    return static_cast<int64_t>(std::bit_floor<uint64_t>(binding_bytes));
  }
};

}  // namespace pumice::codegen
