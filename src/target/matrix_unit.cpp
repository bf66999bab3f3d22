#include "target/matrix_unit.hpp"

#include "support/element_type.hpp"
#include "target_shaders.inc"

namespace pumice::target {
namespace {

using enum ElementType;

constexpr NumberFormat kFloat32{float32, float32, glsl::format_float32};
constexpr NumberFormat kFloat16{float16, float32, glsl::format_float16};
constexpr NumberFormat kBfloat16{bfloat16, float32, glsl::format_bfloat16};
constexpr NumberFormat kInt8{int8, int32, glsl::format_int8};

// The layouts of NVIDIA's mma instructions, which shaders/layout_mma.glsl describes. Each digit is {extent,
// step along N, step along K}.
constexpr LaneLayout kMmaFloat16{
    .packed_b = {{{2, 0, 4}, {4, 4, 0}, {2, 1, 0}, {4, 0, 8}, {2, 2, 0}, {4, 0, 1}}},
    .loads_through_shared_memory = false,
    .helpers = glsl::layout_mma};
// NVIDIA's compiler fills an int8 fragment from registers byte by byte, which takes longer than the
// multiplication.
constexpr LaneLayout kMmaInt8{
    .packed_b = {{{2, 0, 32}, {2, 0, 16}, {2, 2, 0}, {4, 4, 0}, {2, 1, 0}, {16, 0, 1}}},
    .loads_through_shared_memory = true,
    .helpers = glsl::layout_mma};

constexpr MatrixUnit kFloat16Mma{.name = "float16 mma",
                                 .kind = UnitKind::known_layout,
                                 .format = kFloat16,
                                 .shape = {16, 16, 16},
                                 .helpers = glsl::unit_mma,
                                 .worker_size = 32,
                                 .layout = kMmaFloat16,
                                 .needs_full_subgroups = true};
constexpr MatrixUnit kFloat16Cooperative{.name = "float16 cooperative matrices",
                                         .kind = UnitKind::cooperative,
                                         .format = kFloat16,
                                         .shape = {0, 0, 0},
                                         .helpers = glsl::unit_cooperative,
                                         .worker_size = 0,
                                         .needs_full_subgroups = true};

constexpr MatrixUnit splitting_float32(MatrixUnit unit, std::string_view name) {
  unit.name = name;
  unit.splits_float32 = true;
  return unit;
}

constexpr MatrixUnit in_bfloat16(MatrixUnit unit, std::string_view name) {
  unit.name = name;
  unit.format = kBfloat16;
  return unit;
}

constexpr std::array kUnits{
    kFloat16Mma,
    splitting_float32(kFloat16Mma, "split float32 mma"),
    in_bfloat16(kFloat16Mma, "bfloat16 mma"),
    MatrixUnit{.name = "int8 mma",
               .kind = UnitKind::known_layout,
               .format = kInt8,
               .shape = {16, 16, 32},
               .helpers = glsl::unit_mma,
               .worker_size = 32,
               .layout = kMmaInt8,
               .needs_full_subgroups = true},
    kFloat16Cooperative,
    splitting_float32(kFloat16Cooperative, "split float32 cooperative matrices"),
    in_bfloat16(kFloat16Cooperative, "bfloat16 cooperative matrices"),
    MatrixUnit{.name = "int8 cooperative matrices",
               .kind = UnitKind::cooperative,
               .format = kInt8,
               .shape = {0, 0, 0},
               .helpers = glsl::unit_cooperative,
               .worker_size = 0,
               .needs_full_subgroups = true},
    MatrixUnit{.name = "float16 dot products",
               .kind = UnitKind::per_invocation,
               .format = kFloat16,
               .shape = {1, 1, 8},
               .helpers = glsl::unit_float16_dot,
               .requirement = Requirement::float16_dot_product},
    MatrixUnit{.name = "float16 packed multiply-adds",
               .kind = UnitKind::per_invocation,
               .format = kFloat16,
               .shape = {1, 1, 8},
               .helpers = glsl::unit_float16_packed,
               .requirement = Requirement::float16_arithmetic,
               .has_partial_sums = true},
    MatrixUnit{.name = "float16 widening multiply-adds",
               .kind = UnitKind::per_invocation,
               .format = kFloat16,
               .shape = {1, 1, 8},
               .helpers = glsl::unit_float16_widening,
               .requirement = Requirement::float16_arithmetic},
    MatrixUnit{.name = "int8 dot products",
               .kind = UnitKind::per_invocation,
               .format = kInt8,
               .shape = {1, 1, 16},
               .helpers = glsl::unit_int8_dot,
               .requirement = Requirement::int8_dot_product},
    MatrixUnit{.name = "int8 multiply-adds",
               .kind = UnitKind::per_invocation,
               .format = kInt8,
               .shape = {1, 1, 16},
               .helpers = glsl::unit_int8},
    MatrixUnit{.name = "float32 multiply-adds",
               .kind = UnitKind::per_invocation,
               .format = kFloat32,
               .shape = {1, 1, 4},
               .helpers = glsl::unit_fma},
};

}  // namespace

int NumberFormat::vector_width() const { return 128 / bit_size(operand); }

MatrixUnit with_block_scales(MatrixUnit unit) {
  unit.format = {int8, float32, glsl::format_scaled_int8};
  return unit;
}

std::span<const MatrixUnit> matrix_units() { return kUnits; }

}  // namespace pumice::target
