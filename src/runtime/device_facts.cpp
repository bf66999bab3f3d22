#include "runtime/device_facts.hpp"

#include <algorithm>
#include <pumice/error.hpp>

#include "runtime/self_checks.hpp"
#include "schedule/families.hpp"
#include "support/format.hpp"
#include "vk/glsl.hpp"
#include "vk/private_api.hpp"

namespace pumice::runtime {
namespace {

using target::MatrixUnit;
using target::Mnk;
using target::UnitKind;

int as_int(uint64_t limit) { return static_cast<int>(std::min<uint64_t>(limit, INT32_MAX)); }

bool is_software(const vk::Capabilities& device) { return device.kind == vk::DeviceKind::software; }

const schedule::PerformanceModel& family_model_of(const vk::Capabilities& device) {
  return schedule::family_model(to_string(device.family));
}

target::Features features_of(const vk::Capabilities& device, const target::ShaderCompiler& compiler) {
  const vk::Features& has = device.features;
  const bool can_set_modes = compiler.has_spirv_intrinsics;
  // lavapipe has no mode for subnormals, but it converts with the CPU's instructions, which keep them.
  const bool converts_exactly = can_set_modes && has.float16 && has.round_to_even_float16 &&
                                has.preserve_specials_float16 &&
                                (has.preserve_subnormals_float16 || is_software(device));
  // NVIDIA's GPUs round float32 to nearest even unasked. Asking for it anyway made a U-Net with instance
  // norms a tenth slower.
  const bool needs_rounding_mode = has.round_to_even_float32 && device.vendor != vk::Vendor::nvidia;
  return {.float64 = has.float64,
          .preserve_specials = can_set_modes && has.preserve_specials_float32,
          .round_to_even = can_set_modes && needs_rounding_mode,
          .subgroup_shuffle = has.subgroup_shuffle && has.full_subgroups,
          .exact_float16_conversion = converts_exactly,
          .float16_subnormal_mode = converts_exactly && has.preserve_subnormals_float16};
}

/// The shape in which the device offers a unit of cooperative matrices. If the unit leaves the shape open,
/// this is the largest that the templates can use: M and N must be 8 or 16, and K one or two operand vectors.
std::optional<Mnk> offered_shape(const MatrixUnit& unit, const vk::Capabilities& device) {
  const int width = unit.format.vector_width();
  const auto suits_templates = [&](const Mnk& shape) {
    return (shape.m == 8 || shape.m == 16) && (shape.n == 8 || shape.n == 16) &&
           (shape.k == width || shape.k == 2 * width);
  };
  std::optional<Mnk> best;
  for (const auto& [operand, accumulator, m, n, k] : device.cooperative_matrices) {
    const Mnk shape{as_int(m), as_int(n), as_int(k)};
    const bool suits = unit.shape.volume() == 0 ? suits_templates(shape) : shape == unit.shape;
    if (suits && operand == unit.format.operand && accumulator == unit.format.accumulator &&
        (!best || shape.volume() > best->volume()))
      best = shape;
  }
  return best;
}

bool meets(target::Requirement requirement, const vk::Capabilities& device,
           const target::ShaderCompiler& compiler, const target::Features& features) {
  switch (requirement) {
    case target::Requirement::nothing: return true;
    case target::Requirement::int8_dot_product:
      return device.features.integer_dot_product && compiler.has_spirv_intrinsics;
    case target::Requirement::float16_arithmetic: return features.exact_float16_conversion;
    case target::Requirement::float16_dot_product:
      return features.exact_float16_conversion && device.features.float16_dot_product;
  }
  return false;
}

/// Returns the unit with its shape and worker size filled in, if the device and the shader compiler have what
/// it needs.
std::optional<MatrixUnit> offered_unit(MatrixUnit unit, const vk::Capabilities& device,
                                       const target::ShaderCompiler& compiler,
                                       const target::DeviceFacts& facts) {
  if (!meets(unit.requirement, device, compiler, facts.features) ||
      (unit.layout && !device.features.lane_layout) ||
      (unit.format.operand == ElementType::bfloat16 && !compiler.has_nested_spirv_types) ||
      (unit.splits_float32 && !facts.features.exact_float16_conversion))
    return std::nullopt;
  if (unit.kind == UnitKind::per_invocation) return unit;
  if (unit.worker_size == 0) unit.worker_size = facts.subgroup_size;
  const std::optional<Mnk> shape = offered_shape(unit, device);
  if (!shape || !compiler.has_cooperative_matrix || !facts.features.subgroup_shuffle ||
      unit.worker_size != facts.subgroup_size)
    return std::nullopt;
  unit.shape = *shape;
  return unit;
}

}  // namespace

target::ShaderCompiler linked_shader_compiler() {
  const vk::Version glslang = vk::detail::glsl_compiler_version();
  return {.has_spirv_intrinsics = glslang >= vk::Version{11, 6},
          .has_cooperative_matrix = glslang >= vk::Version{13, 0},
          .has_nested_spirv_types = glslang >= vk::Version{15, 1}};
}

target::DeviceFacts expected_facts(const vk::Capabilities& device, const target::ShaderCompiler& compiler) {
  const vk::Limits& limits = device.limits;
  const schedule::PerformanceModel& family = family_model_of(device);
  target::DeviceFacts facts{
      .limits = {.workgroup_size = std::min(limits.group_invocations, limits.group_size[0]),
                 .shared_bytes = limits.shared_bytes,
                 .storage_buffers = limits.storage_buffers,
                 .push_bytes = limits.push_bytes,
                 .workgroups_per_axis = as_int(limits.group_count[0]),
                 .binding_bytes = static_cast<int64_t>(limits.binding_bytes)},
      .features = features_of(device, compiler),
      .cores = family.cores,
      .subgroup_size = std::clamp(family.subgroup_size, as_int(device.min_subgroup_size),
                                  as_int(device.max_subgroup_size)),
      .matrix_units = {},
      .binding_alignment = static_cast<int64_t>(limits.binding_alignment),
      .submission_cost = limits.submission_cost,
      .cost_per_byte = vk::kCostPerByte};
  if (device.cores > 0) facts.cores.count = as_int(device.cores);
  for (const MatrixUnit& row : target::matrix_units()) {
    if (const std::optional<MatrixUnit> unit = offered_unit(row, device, compiler, facts))
      facts.matrix_units.push_back(*unit);
  }
  return facts;
}

target::DeviceFacts facts_of(const vk::Device& device, const Precompiled& precompiled) {
  return checked_facts(device, expected_facts(device.capabilities()), precompiled);
}

schedule::PerformanceModel performance_model_for(const vk::Capabilities& device,
                                                 std::shared_ptr<const schedule::Tuning> tuning) {
  schedule::PerformanceModel model = family_model_of(device);
  model.tuning = std::move(tuning);
  return model;
}

std::optional<target::DeviceFacts> lowered_to(const target::DeviceFacts& own, target::DeviceFacts profile) {
  const auto is_wasted = [&](const MatrixUnit& unit) {
    return unit.kind != UnitKind::per_invocation && std::ranges::count(profile.matrix_units, unit) == 0;
  };
  if (!own.can_run_programs_of(profile) || std::ranges::any_of(own.matrix_units, is_wasted))
    return std::nullopt;
  // These facts affect only how a run is planned, so a program that was compiled for the profile can use the
  // device's own.
  profile.binding_alignment = own.binding_alignment;
  profile.cores = own.cores;
  profile.submission_cost = own.submission_cost;
  return profile;
}

std::string describe(const target::DeviceFacts& facts, const vk::Capabilities& device) {
  return text("SPIR-V {}, {}, {}", device.spirv, to_string(device.family), describe(facts));
}

}  // namespace pumice::runtime
