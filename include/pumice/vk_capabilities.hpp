// What a Vulkan device can do, as plain data. Later releases may add fields.
#pragma once

#include <pumice/export.h>

#include <array>
#include <cstdint>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace pumice {
enum class ElementType : uint8_t;  // See <pumice/value.hpp>.
}

namespace pumice::vk {

/// In order of preference.
enum class DeviceKind : uint8_t { discrete, integrated, virtualized, other, software };
enum class Vendor : uint8_t { other, amd, apple, arm, broadcom, imagination, intel, nvidia, qualcomm };
/// GPUs that are enough alike to share default kernels. `rdna2` includes RDNA1, and `intel_xe` all of Intel's
/// GPUs before Xe2. `nvidia_datacenter` is the A100 and its successors, whose tensor cores are many times as
/// fast as their float32 units.
enum class Family : uint8_t {
  other,
  software,
  nvidia,
  gcn,
  rdna2,
  rdna3,
  rdna4,
  intel_xe,
  intel_xe2,
  apple,
  adreno,
  mali,
  v3d,
  nvidia_datacenter,
};

PUMICE_API std::string_view to_string(DeviceKind kind);
PUMICE_API std::string_view to_string(Vendor vendor);
/// With a hyphen in place of an underscore, as `PUMICE_FAMILY` takes it.
PUMICE_API std::string_view to_string(Family family);

/// Everything beyond Vulkan 1.1 that Pumice can use. `Options::disabled_features` takes these names.
struct Features {
  bool storage_8bit = false;
  bool storage_16bit = false;
  /// Arithmetic in these types.
  bool int8 = false;
  bool int16 = false;
  bool int64 = false;
  bool float16 = false;
  bool float64 = false;
  bool subgroup_arithmetic = false;
  bool subgroup_shuffle = false;
  /// Subgroup operations on types that are not 32 bits wide.
  bool subgroup_extended_types = false;
  /// A pipeline may ask for a subgroup size and for full subgroups.
  bool subgroup_size_control = false;
  bool memory_model = false;
  bool cooperative_matrix = false;
  /// Cooperative matrices of int8 operands with int32 accumulators.
  bool cooperative_matrix_int8 = false;
  /// Of four signed bytes in a word. A GPU counts only if its hardware does that.
  bool integer_dot_product = false;
  /// The execution modes of SPV_KHR_float_controls. "Specials" are infinities, NaNs and signed zeros.
  bool preserve_specials_float32 = false;
  bool preserve_specials_float16 = false;
  bool preserve_subnormals_float16 = false;
  bool round_to_even_float16 = false;
  bool round_to_even_float32 = false;
  bool push_descriptors = false;
  bool memory_budget = false;
  /// The host can write all device memory, as with a resizable BAR, so `Memory::upload` is on the device.
  bool mappable_memory = false;
  /// That, and the memory is the host's own, so uploads need no staging.
  bool unified_memory = false;
  /// A pipeline may rely on full subgroups of a size that it names. Size control gives that, and so does
  /// every driver for Apple's GPUs, whose size never varies.
  bool full_subgroups = false;
  /// Dot products of two float16 pairs, summed in float32.
  bool float16_dot_product = false;
  /// Cooperative matrices are expected to lie in a subgroup's lanes as NVIDIA's do. Pumice has faster
  /// kernels for that layout, and checks it before it uses them.
  bool lane_layout = false;
  /// The driver reports how many registers a pipeline uses, and whether it spills.
  bool pipeline_statistics = false;
  /// Cooperative matrices of bfloat16 operands with float32 accumulators.
  bool cooperative_matrix_bfloat16 = false;
};

/// Each field's name and value.
PUMICE_API std::vector<std::pair<std::string_view, bool>> list_features(const Features& features);

struct Limits {
  std::array<uint32_t, 3> group_count{};
  std::array<uint32_t, 3> group_size{};
  uint32_t group_invocations = 0;
  uint32_t shared_bytes = 0;
  uint32_t push_bytes = 0;
  uint32_t storage_buffers = 0;
  /// The most that one storage binding may cover, and what its offset must be a multiple of.
  uint64_t binding_bytes = 0;
  uint64_t binding_alignment = 0;
  /// The same for the parameter (uniform) binding.
  uint64_t parameter_bytes = 0;
  uint64_t parameter_alignment = 0;
  uint64_t allocation_bytes = 0;
  /// The `Dispatch::cost` that the device gets through in about 100 ms, by a cautious estimate. Only a
  /// dispatch that cannot be sliced takes more, since drivers reset a GPU that stays busy for too long.
  double submission_cost = 0;
};

/// A matmul that a subgroup can do with cooperative matrices: C[m, n] += A[m, k] * B[k, n].
struct CooperativeMatrix {
  ElementType operand;
  ElementType accumulator;
  uint32_t m = 0;
  uint32_t n = 0;
  uint32_t k = 0;
  bool operator==(const CooperativeMatrix&) const = default;
};

struct Version {
  uint32_t major_number = 0;
  uint32_t minor_number = 0;
  auto operator<=>(const Version&) const = default;
};

/// Such as "1.3".
PUMICE_API std::string to_string(Version version);

/// What is left after driver quirks, the profile and disabled features.
struct Capabilities {
  std::string name;
  /// The driver's name and version, for people to read.
  std::string driver;
  DeviceKind kind = DeviceKind::other;
  Vendor vendor = Vendor::other;
  /// As Vulkan reports them, which for most GPUs are their PCI numbers.
  uint32_t vendor_id = 0;
  uint32_t device_id = 0;
  /// The same in every process, and in other APIs such as CUDA.
  std::array<uint8_t, 16> uuid{};
  /// The versions that Pumice uses on this device, which may offer later ones.
  Version vulkan;
  Version spirv;
  /// The largest device-local heap.
  uint64_t memory_bytes = 0;
  /// Multiprocessors, compute units, Xe cores or the like. Where the driver does not tell, this is an
  /// estimate from the device's name, or 0.
  uint32_t cores = 0;
  uint32_t subgroup_size = 0;
  /// The range that a pipeline may ask for; both equal `subgroup_size` without size control.
  uint32_t min_subgroup_size = 0;
  uint32_t max_subgroup_size = 0;
  /// Whether timestamps measure a single dispatch.
  bool timestamps = false;
  Limits limits;
  Features features;
  /// Empty without `features.cooperative_matrix`.
  std::vector<CooperativeMatrix> cooperative_matrices;
  /// The driver faults for which something was taken away.
  std::vector<std::string> quirks;
  /// Detected, unless the profile or `PUMICE_FAMILY` names another.
  Family family = Family::other;
};

}  // namespace pumice::vk
