#include "vk/profile.hpp"

#include <algorithm>
#include <pumice/value.hpp>

#include "support/fail.hpp"
#include "vk/family.hpp"
#include "vk/names.hpp"
#include "vk/private_api.hpp"
#include "vk/quirks.hpp"

namespace pumice::vk {
namespace {

/// Makes a device pass for one of a vendor that Pumice has never met. Nothing can be compiled for it.
constexpr std::string_view kUnknownProfile = "unknown";

/// What a dispatch can track, and otherwise no bound.
constexpr Limits kOwnLimits{.group_count = {UINT32_MAX, UINT32_MAX, UINT32_MAX},
                            .group_size = {UINT32_MAX, UINT32_MAX, UINT32_MAX},
                            .group_invocations = UINT32_MAX,
                            .shared_bytes = UINT32_MAX,
                            .push_bytes = UINT32_MAX,
                            .storage_buffers = detail::kMaxStorageBuffers,
                            .binding_bytes = UINT64_MAX,
                            .binding_alignment = 1,
                            .parameter_bytes = UINT64_MAX,
                            .parameter_alignment = 1,
                            .allocation_bytes = UINT64_MAX};

/// Vulkan 1.1's required limits, but with the Raspberry Pi's 8 storage buffers where it promises 4.
constexpr Limits kFloorLimits{.group_count = {65535, 65535, 65535},
                              .group_size = {128, 128, 64},
                              .group_invocations = 128,
                              .shared_bytes = 16384,
                              .push_bytes = 128,
                              .storage_buffers = 8,
                              .binding_bytes = 1U << 27U,
                              .binding_alignment = 256,
                              .parameter_bytes = 16384,
                              .parameter_alignment = 256,
                              .allocation_bytes = 1U << 30U};

// In `Dispatch::cost` a second: a fraction of the peak of a slow device of each kind.
constexpr double kNvidiaCoreSpeed = 1e11;
constexpr double kAmdCoreSpeed = 4e10;
constexpr double kDiscreteSpeed = 1e12;
constexpr double kAppleSpeed = 5e11;
constexpr double kIntegratedSpeed = 1e11;
constexpr double kPhoneSpeed = 3e10;
constexpr double kSoftwareSpeed = 1e10;
constexpr double kRaspberryPiSpeed = 3e9;

double estimated_speed(const Capabilities& device) {
  if (device.kind == DeviceKind::software) return kSoftwareSpeed;
  if (device.cores > 0 && device.vendor == Vendor::nvidia) return device.cores * kNvidiaCoreSpeed;
  if (device.cores > 0 && device.vendor == Vendor::amd) return device.cores * kAmdCoreSpeed;
  if (device.kind == DeviceKind::discrete) return kDiscreteSpeed;
  switch (device.vendor) {
    case Vendor::apple: return kAppleSpeed;
    case Vendor::amd:
    case Vendor::intel:
    case Vendor::nvidia: return kIntegratedSpeed;
    case Vendor::broadcom: return kRaspberryPiSpeed;
    default: return kPhoneSpeed;
  }
}

/// The floor, but for the limits in which devices differ most.
constexpr Limits limits_like(uint32_t invocations, uint32_t shared_kib, uint32_t storage_buffers,
                             uint64_t binding_mib, uint64_t allocation_mib) {
  Limits limits = kFloorLimits;
  limits.group_size = {invocations, invocations, 64};
  limits.group_invocations = invocations;
  limits.shared_bytes = shared_kib << 10U;
  limits.storage_buffers = storage_buffers;
  limits.binding_bytes = binding_mib << 20U;
  limits.allocation_bytes = allocation_mib << 20U;
  return limits;
}

/// Those of the features that Pumice's own shaders use, or that change how it moves data.
constexpr Features features_like(std::initializer_list<bool Features::*> present) {
  Features features{.preserve_specials_float32 = true};
  for (const auto feature : present) features.*feature = true;
  features.full_subgroups = features.subgroup_size_control;
  return features;
}

struct NamedProfile {
  std::string_view name;
  detail::Profile profile;
  /// What a compile for the profile assumes. A real device that the profile lowers keeps the shapes that it
  /// has.
  std::optional<CooperativeMatrix> cooperative_matrix{};
};

/// Adds what float16 cooperative matrices need, and the exact float16 conversions that all such GPUs have.
constexpr NamedProfile with_cooperative_matrices(std::string_view name, detail::Profile profile, uint32_t m) {
  Features& features = profile.features;
  features.cooperative_matrix = features.float16 = features.storage_16bit = features.memory_model = true;
  features.preserve_specials_float16 = features.preserve_subnormals_float16 = features.round_to_even_float16 =
      true;
  return {name, profile, CooperativeMatrix{ElementType::float16, ElementType::float32, m, 16, 16}};
}

/// Each but the floor is like a modest device of its kind, by published reports.
constexpr auto kProfiles = [] {
  using F = Features;
  const detail::Profile intel_xe{
      {1, 3},
      limits_like(1024, 32, 31, 1024, 2048),
      features_like({&F::subgroup_shuffle, &F::subgroup_size_control, &F::integer_dot_product,
                     &F::push_descriptors, &F::mappable_memory, &F::unified_memory}),
      kIntegratedSpeed};
  const detail::Profile amd_rdna2{{1, 3},
                                  limits_like(1024, 32, 31, 2048, 2048),
                                  features_like({&F::float64, &F::subgroup_shuffle, &F::subgroup_size_control,
                                                 &F::integer_dot_product, &F::push_descriptors}),
                                  kDiscreteSpeed};
  return std::to_array<NamedProfile>({
      {"floor", {{1, 1}, kFloorLimits}},
      {"raspberry-pi",
       {{1, 2},
        limits_like(256, 16, 8, 1024, 1024),
        features_like({&F::mappable_memory, &F::unified_memory}),
        kRaspberryPiSpeed}},
      {"phone",
       {{1, 1},
        limits_like(256, 16, 31, 128, 1024),
        features_like(
            {&F::subgroup_shuffle, &F::integer_dot_product, &F::mappable_memory, &F::unified_memory}),
        kPhoneSpeed}},
      {"apple",
       {{1, 2},
        limits_like(1024, 32, 31, 2048, 4096),
        features_like({&F::subgroup_shuffle, &F::subgroup_size_control, &F::push_descriptors,
                       &F::mappable_memory, &F::unified_memory}),
        kAppleSpeed}},
      // Xe2 and later.
      with_cooperative_matrices("intel", intel_xe, 8),
      // RDNA3 and later.
      with_cooperative_matrices("amd", amd_rdna2, 16),
      {"intel-xe", intel_xe},
      {"amd-rdna2", amd_rdna2},
  });
}();

void lower_limits(Limits& limits, const Limits& most) {
  const auto cap = [](auto& value, auto bound) { value = std::min(value, bound); };
  for (size_t axis = 0; axis < 3; ++axis) {
    cap(limits.group_count[axis], most.group_count[axis]);
    cap(limits.group_size[axis], most.group_size[axis]);
  }
  cap(limits.group_invocations, most.group_invocations);
  cap(limits.shared_bytes, most.shared_bytes);
  cap(limits.push_bytes, most.push_bytes);
  cap(limits.storage_buffers, most.storage_buffers);
  cap(limits.binding_bytes, most.binding_bytes);
  cap(limits.parameter_bytes, most.parameter_bytes);
  cap(limits.allocation_bytes, most.allocation_bytes);
  limits.binding_alignment = std::max(limits.binding_alignment, most.binding_alignment);
  limits.parameter_alignment = std::max(limits.parameter_alignment, most.parameter_alignment);
}

void drop_dependants(Capabilities& device) {
  Features& features = device.features;
  features.full_subgroups &= detail::can_fill_subgroups(device);
  features.float16_dot_product &= features.float16;
  features.cooperative_matrix &= features.float16 && features.storage_16bit && features.memory_model &&
                                 features.subgroup_size_control && features.full_subgroups && !device.cooperative_matrices.empty();
  features.cooperative_matrix_int8 &= features.cooperative_matrix && features.int8;
  features.lane_layout &= features.cooperative_matrix;
  features.unified_memory &= features.mappable_memory;
  std::erase_if(device.cooperative_matrices, [&](const CooperativeMatrix& matrix) {
    return !(matrix.operand == ElementType::int8 ? features.cooperative_matrix_int8
                                                 : features.cooperative_matrix);
  });
  if (!features.subgroup_size_control) {
    device.min_subgroup_size = device.max_subgroup_size = device.subgroup_size;
  }
}

}  // namespace

detail::Profile detail::make_profile(const std::string& name,
                                     const std::vector<std::string>& disabled_features) {
  Profile profile{.vulkan = {1, 3}, .limits = kOwnLimits, .features = features_where([](std::string_view) {
                                                            return true;
                                                          })};
  if (name == kUnknownProfile) {
    profile.features.lane_layout = false;
    profile.family = Family::other;
    profile.is_anonymous = true;
  } else if (!name.empty()) {
    const auto* const found = std::ranges::find(kProfiles, name, &NamedProfile::name);
    if (found == kProfiles.end()) {
      fail<ArgumentError>("there is no device profile {}; set PUMICE_PROFILE to one of {}, {}, or unset it",
                          quote(name), join(profile_names(), ", "), kUnknownProfile);
    }
    profile = found->profile;
  }
  for (const std::string& feature : disabled_features) disable(profile.features, feature);
  return profile;
}

void detail::lower(Capabilities& capabilities, VkDriverId driver, const Profile& profile) {
  work_around_faults(capabilities, driver);
  capabilities.features = common_features(capabilities.features, profile.features);
  lower_limits(capabilities.limits, profile.limits);
  capabilities.limits.submission_cost =
      std::min(estimated_speed(capabilities), profile.speed) * profile.submission_seconds;
  drop_dependants(capabilities);

  capabilities.vulkan = std::min(capabilities.vulkan, profile.vulkan);
  capabilities.spirv = spirv_for(capabilities.vulkan);
  // Last, since the steps above must go by what the device really is.
  capabilities.family = profile.family.value_or(capabilities.family);
  if (profile.is_anonymous) {
    capabilities.vendor = Vendor::other;
    capabilities.cores = 0;
  }
}

// Not 1.6, under which the subgroup size may vary from the reported one unless a pipeline pins it.
Version detail::spirv_for(Version vulkan) { return vulkan >= Version{1, 2} ? Version{1, 5} : Version{1, 3}; }

std::vector<std::string_view> detail::profile_names() {
  const auto names = kProfiles | std::views::transform(&NamedProfile::name);
  return {names.begin(), names.end()};
}

Capabilities detail::capabilities_of_profile(const std::string& name) {
  constexpr uint32_t kSubgroupSize = 32;  // Which all those offer whose profile lets a pipeline choose.
  if (name == kUnknownProfile) fail<ArgumentError>("the profile {} describes no device to compile for", quote(name));
  const Profile profile = make_profile(name, {});
  Capabilities device{.name = name,
                      .vulkan = profile.vulkan,
                      .spirv = spirv_for(profile.vulkan),
                      .subgroup_size = kSubgroupSize,
                      .min_subgroup_size = kSubgroupSize,
                      .max_subgroup_size = kSubgroupSize,
                      .limits = profile.limits,
                      .features = profile.features,
 .family = profile.family.value_or(Family::other)};
  for (const NamedProfile& named : kProfiles) {
    if (named.name == name && named.cooperative_matrix)
      device.cooperative_matrices.push_back(*named.cooperative_matrix);
  }
  return device;
}

}  // namespace pumice::vk
