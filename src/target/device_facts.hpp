// What the compiler knows about a device: what it can do, not how fast. Speed is
// `schedule::PerformanceModel`.
#pragma once

#include <cstdint>
#include <limits>
#include <string>
#include <vector>

#include "target/matrix_unit.hpp"

namespace pumice::target {

// `can_run_programs_of` and `describe` treat Limits, Features and Cores as arrays, so a new field needs no
// other change. It must have the same type as the fields beside it.

/// A program that was compiled for some limits also runs on any device whose limits are at least as large.
/// Every real Vulkan 1.1 device reaches the defaults.
struct Limits {
  int64_t workgroup_size = 128;
  int64_t shared_bytes = 16384;
  int64_t storage_buffers = 8;
  int64_t push_bytes = 128;
  int64_t workgroups_per_axis = 65535;
  int64_t binding_bytes = int64_t{128} << 20;

  /// The most of a tensor that one binding covers. A larger tensor takes several bindings.
  [[nodiscard]] int64_t bytes_per_binding() const;
};

/// Optional instructions and execution modes. Each is true only if both the device and the shader compiler
/// have it.
struct Features {
  bool float64 = false;
  /// A shader can ask that infinities and NaNs are not optimised away.
  bool preserve_specials = false;
  /// Shaders ask that float32 results round to nearest even. Otherwise Vulkan lets them round toward
  /// zero.
  bool round_to_even = false;
  /// A shader can have full subgroups of `DeviceFacts::subgroup_size`, and exchange values within them.
  bool subgroup_shuffle = false;
  /// The device's conversions to and from float16 round to nearest even and keep subnormals. Without this,
  /// shaders convert with integer arithmetic.
  bool exact_float16_conversion = false;
  /// Those conversions keep subnormals only if the shader asks for it, with an execution mode.
  bool float16_subnormal_mode = false;

  /// Leaves the features that results depend on, and drops those that only gain speed.
  [[nodiscard]] Features essential() const;
};

/// A core is an SM, a compute unit or the like. These numbers bound how many workgroups run at once. Vulkan
/// reports at most the count, so the others come from the table of the device's family.
struct Cores {
  int count = 16;
  /// Registers of 32 bits in one core, and the register budget: the most that an invocation should take.
  int registers = 65536;
  int registers_per_invocation = 255;
  /// The most that one core holds at a time.
  int resident_invocations = 2048;
  int resident_workgroups = 16;
};

/// The GLSL extensions that the linked glslang knows. Some systems ship an older release than the wheel has.
struct ShaderCompiler {
  /// GL_EXT_spirv_intrinsics, through which shaders reach execution modes and the int8 dot product.
  bool has_spirv_intrinsics = true;
  /// GL_KHR_cooperative_matrix.
  bool has_cooperative_matrix = true;
  /// Types as the operands of `spirv_type`, through which shaders declare matrices of bfloat16.
  bool has_nested_spirv_types = true;
};

/// The units that every Vulkan device has.
std::vector<MatrixUnit> universal_units();

/// The defaults describe the weakest device that Pumice supports.
struct DeviceFacts {
  Limits limits{};
  Features features{};
  Cores cores{};
  int subgroup_size = 1;
  /// The universal units are always among them.
  std::vector<MatrixUnit> matrix_units = universal_units();

  // These three matter only when a run is planned, so programs do not depend on them.
  int64_t binding_alignment = 256;
  /// The most work that one submission may hold without risking the driver's watchdog, counted in operations.
  double submission_cost = std::numeric_limits<double>::infinity();
  /// How many operations moving one byte counts as.
  double cost_per_byte = 1;

  /// Whether this device has every limit, feature and matrix unit of `other`.
  [[nodiscard]] bool can_run_programs_of(const DeviceFacts& other) const;
};

/// Two devices with the same description get the same programs from the same performance model.
std::string describe(const DeviceFacts& device);

}  // namespace pumice::target
