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

using FeatureList = std::initializer_list<bool Features::*>;

Features features_from(std::initializer_list<FeatureList> lists) {
  Features features;
  for (const FeatureList& list : lists) {
    for (const auto feature : list) features.*feature = true;
  }
  return features;
}

struct NamedProfile {
  std::string_view name;
  detail::Profile profile;
  // A compile for the profile assumes the rest. A real device that the profile lowers keeps its own.
  uint32_t min_subgroup_size = 32;
  uint32_t max_subgroup_size = 32;
  std::vector<CooperativeMatrix> cooperative_matrices{};
};

/// Each but the floor has what all the drivers for its GPUs offer, so that a file compiled for it is used on
/// any of them. Mesa's reports are in tests/data/devices. The limits are lower where a vendor's own driver or
/// an older chip is known to offer less. Only features that change a shader or a transfer are listed.
std::vector<NamedProfile> named_profiles() {
  using F = Features;
  using enum ElementType;
  const FeatureList exact_float32{&F::preserve_specials_float32, &F::round_to_even_float32};
  const FeatureList exact_float16{&F::float16, &F::storage_16bit, &F::preserve_specials_float16,
                                  &F::preserve_subnormals_float16, &F::round_to_even_float16};
  const FeatureList shuffles{&F::subgroup_shuffle, &F::subgroup_size_control, &F::full_subgroups};
  const FeatureList matrices{&F::cooperative_matrix, &F::cooperative_matrix_int8, &F::int8, &F::memory_model};
  const FeatureList unified{&F::mappable_memory, &F::unified_memory};
  const FeatureList int8_dot{&F::integer_dot_product};
  const FeatureList push{&F::push_descriptors};

  const auto amd = [&](Family family, FeatureList halves, FeatureList dot, FeatureList units) {
    return detail::Profile{{1, 3},
                           limits_like(1024, 32, 31, 2048, 2048),
                           features_from({{&F::float64}, exact_float32, shuffles, push, halves, dot, units}),
                           kDiscreteSpeed,
                           family};
  };
  const auto intel = [&](Family family, FeatureList units) {
    return detail::Profile{
        {1, 3},
        limits_like(1024, 32, 31, 1024, 2048),
        features_from({exact_float32, exact_float16, shuffles, push, unified, int8_dot, units}),
        kIntegratedSpeed,
        family};
  };
  const std::vector<CooperativeMatrix> wmma{{float16, float32, 16, 16, 16}, {int8, int32, 16, 16, 16}};
  const std::vector<CooperativeMatrix> dpas{{float16, float32, 8, 16, 16}, {int8, int32, 8, 16, 32}};
  return {
      {"floor", {{1, 1}, kFloorLimits}},
      {"raspberry-pi",
       {{1, 2},
        limits_like(256, 16, 8, 1024, 1024),
        features_from({exact_float32, unified}),
        kRaspberryPiSpeed,
        Family::v3d},
       16,
       16},
      // It must also run on Mali, whose subgroups have another size. Turnip has no signed int8 dot product.
      {"phone",
       {{1, 1},
        limits_like(256, 16, 31, 128, 1024),
        features_from({{&F::preserve_specials_float32}, unified}),
        kPhoneSpeed,
        Family::adreno},
       64,
       64},
      // KosmicKrisp has no float controls at all.
      {"apple",
       {{1, 2},
        limits_like(1024, 32, 31, 1024, 2048),
        features_from({shuffles, push, unified}),
        kAppleSpeed,
        Family::apple}},
      {"intel", intel(Family::intel_xe2, matrices), 16, 32, dpas},
      {"amd", amd(Family::rdna3, exact_float16, int8_dot, matrices), 32, 64, wmma},
      {"intel-xe", intel(Family::intel_xe, {}), 8, 32},
      {"amd-rdna2", amd(Family::rdna2, exact_float16, int8_dot, {}), 32, 64},
      {"amd-rdna4", amd(Family::rdna4, exact_float16, int8_dot, matrices), 32, 64, wmma},
      {"amd-gcn", amd(Family::gcn, {}, {}, {}), 64, 64},
      {"mali",
       {{1, 3},
        limits_like(256, 32, 31, 128, 1024),
        features_from({exact_float32, exact_float16, shuffles, int8_dot, unified}),
        kPhoneSpeed,
        Family::mali},
       16,
       16},
  };
}

NamedProfile profile_named(const std::string& name) {
  for (const NamedProfile& named : named_profiles()) {
    if (named.name == name) return named;
  }
  fail<ArgumentError>("there is no device profile {}; set PUMICE_PROFILE to one of {}, {}, or unset it",
                      quote(name), join(detail::profile_names(), ", "), kUnknownProfile);
}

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
                                 features.subgroup_size_control && features.full_subgroups &&
                                 !device.cooperative_matrices.empty();
  features.cooperative_matrix_int8 &= features.cooperative_matrix && features.int8;
  features.cooperative_matrix_bfloat16 &= features.cooperative_matrix;
  features.lane_layout &= features.cooperative_matrix;
  features.unified_memory &= features.mappable_memory;
  std::erase_if(device.cooperative_matrices, [&](const CooperativeMatrix& matrix) {
    if (matrix.operand == ElementType::bfloat16) return !features.cooperative_matrix_bfloat16;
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
    profile = profile_named(name).profile;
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
  std::vector<std::string_view> names;
  for (const NamedProfile& named : named_profiles()) names.push_back(named.name);
  return names;
}

Capabilities detail::capabilities_of_profile(const std::string& name) {
  if (name == kUnknownProfile)
    fail<ArgumentError>("the profile {} describes no device to compile for", quote(name));
  const NamedProfile named = profile_named(name);
  const Profile& profile = named.profile;
  return {.name = name,
          .vulkan = profile.vulkan,
          .spirv = spirv_for(profile.vulkan),
          .subgroup_size = named.max_subgroup_size,
          .min_subgroup_size = named.min_subgroup_size,
          .max_subgroup_size = named.max_subgroup_size,
          .limits = profile.limits,
          .features = profile.features,
          .cooperative_matrices = named.cooperative_matrices,
          .family = profile.family.value_or(Family::other)};
}

}  // namespace pumice::vk
