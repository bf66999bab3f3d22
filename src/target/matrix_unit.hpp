// The instructions that multiply small matrices, described as data.
//
// The scheduler picks a unit for each matmul, and the templates reach it only through the GLSL macros that
// its helpers define. So neither has a branch for a particular unit or number format. CONTRIBUTING.md shows
// how to add one.
#pragma once

#include <array>
#include <optional>
#include <pumice/value.hpp>
#include <span>
#include <string_view>

namespace pumice::target {

/// Sizes along the three axes of a matmul: C[M, N] = A[M, K] * B[K, N].
struct Mnk {
  int m = 1;
  int n = 1;
  int k = 1;

  [[nodiscard]] int volume() const { return m * n * k; }
  auto operator<=>(const Mnk&) const = default;
};

/// The types that a matrix unit multiplies and accumulates.
struct NumberFormat {
  ElementType operand;
  ElementType accumulator;
  /// GLSL that defines the macros which shaders/format_float32.glsl lists.
  std::string_view helpers;

  /// How many operand elements fill a uvec4, which is the unit in which templates move them.
  [[nodiscard]] int vector_width() const;
  bool operator==(const NumberFormat&) const = default;
};

/// Says which lane of a subgroup holds which element of a cooperative matrix. Vulkan does not promise any
/// layout, so a unit that has one is used only after a self-check has confirmed it on the device.
///
/// With a known layout, weights can be packed so that each lane loads its part of a fragment straight from
/// memory.
struct LaneLayout {
  /// One digit of a position in the packed weights. A step of the digit moves this far along N and along K.
  struct Digit {
    int extent;
    int n_stride;
    int k_stride;
    bool operator==(const Digit&) const = default;
  };

  /// The order of the elements of two B fragments that are neighbours along K: by fragment, then by lane,
  /// then by element of that lane. The most significant digit comes first.
  std::array<Digit, 6> packed_b;
  /// If true, a fragment of A or B cannot be built in registers, and is loaded from shared memory instead.
  bool loads_through_shared_memory;
  /// GLSL that says how the templates address this layout.
  std::string_view helpers;

  bool operator==(const LaneLayout&) const = default;
};

/// Decides which templates can use a unit.
enum class UnitKind : uint8_t {
  /// Each invocation multiplies words of operands in its own registers. A fragment is one vector of A and one
  /// of B, so its shape is 1 x 1 x the vector width.
  per_invocation,
  /// Cooperative matrices whose layout is unknown, so fragments are only loaded and stored whole.
  cooperative,
  /// Cooperative matrices with a `LaneLayout`.
  known_layout,
};

/// An optional feature that the helpers of a per-invocation unit use.
enum class Requirement : uint8_t { nothing, int8_dot_product, float16_arithmetic, float16_dot_product };

struct MatrixUnit {
  /// Unique among the units of a device.
  std::string_view name;
  UnitKind kind;
  NumberFormat format;
  /// What one instruction multiplies. In `matrix_units()`, all zeros stand for the largest shape that the
  /// device offers.
  Mnk shape;
  /// GLSL that defines the multiply-add. For the three kinds, shaders/unit_fma.glsl, unit_cooperative.glsl
  /// and unit_mma.glsl list what it must define.
  std::string_view helpers;
  /// The number of invocations that hold a fragment together, which the glossary calls a worker. In
  /// `matrix_units()`, 0 stands for the device's subgroup size.
  int worker_size = 1;
  /// Present exactly if the kind is `known_layout`.
  std::optional<LaneLayout> layout{};
  Requirement requirement = Requirement::nothing;
  /// Whether the helpers rely on a worker being one full subgroup. The pipeline then asks for that subgroup
  /// size.
  bool needs_full_subgroups = false;
  /// Whether the unit adds a few products in float16 before it moves their sum to the accumulator. That costs
  /// accuracy and range, so only kernels with `Kernel::may_narrow_sums` get such a unit.
  bool has_partial_sums = false;
  /// Whether the unit multiplies float32 operands, at float32's accuracy, as two float16 parts each.
  /// codegen/shaders/split_float32.glsl says how. `format` and `helpers` are those of its instructions.
  bool splits_float32 = false;

  /// The type of the operands that the unit is for.
  [[nodiscard]] ElementType operand_type() const {
    return splits_float32 ? ElementType::float32 : format.operand;
  }
  /// The block that tiles are counted in. With a known layout it is two instructions wide and two deep, so
  /// that each lane loads and stores whole 16-byte vectors.
  [[nodiscard]] Mnk fragment() const { return layout ? Mnk{shape.m, 2 * shape.n, 2 * shape.k} : shape; }
  /// Whether every Vulkan device has this unit.
  [[nodiscard]] bool is_universal() const {
    return kind == UnitKind::per_invocation && requirement == Requirement::nothing;
  }
  /// Whether this is a result of `with_block_scales`.
  [[nodiscard]] bool has_block_scales() const {
    return format.operand == ElementType::int8 && format.accumulator == ElementType::float32;
  }
  bool operator==(const MatrixUnit&) const = default;
};

/// The number of elements along K that share a scale, where both operands of a matmul are block-scaled.
inline constexpr int kScaledBlock = 32;

/// Turns a per-invocation int8 unit into one that sums each block's products as integers, multiplies that sum
/// by the scales of both operands, and adds it to a float32 accumulator. The unit keeps its name and tiles.
MatrixUnit with_block_scales(MatrixUnit unit);

/// Every unit that Pumice has helpers for. The performance model says which a device prefers.
std::span<const MatrixUnit> matrix_units();

}  // namespace pumice::target
