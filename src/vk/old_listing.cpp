// Release 0.1.0 listed less about a device than the compiler now needs. This infers the rest. A wrong guess
// is harmless: a session ignores programs that were compiled for other facts than its device's.
#include <algorithm>
#include <cstdio>

#include "vk/family.hpp"
#include "vk/private_api.hpp"
#include "vk/profile.hpp"

namespace pumice::vk::detail {
namespace {

struct KnownDriver {
  /// How `Capabilities::driver` begins.
  std::string_view name;
  VkDriverId id;
  bool has_statistics;
};

constexpr auto kDrivers = std::to_array<KnownDriver>({
    {"AMD open-source", VK_DRIVER_ID_AMD_OPEN_SOURCE, true},
    {"AMD proprietary", VK_DRIVER_ID_AMD_PROPRIETARY, true},
    {"Honeykrisp", VK_DRIVER_ID_MESA_HONEYKRISP, true},
    {"Intel Corporation", VK_DRIVER_ID_INTEL_PROPRIETARY_WINDOWS, true},
    {"Intel open-source", VK_DRIVER_ID_INTEL_OPEN_SOURCE_MESA, true},
    {"MoltenVK", VK_DRIVER_ID_MOLTENVK, false},
    {"NVIDIA", VK_DRIVER_ID_NVIDIA_PROPRIETARY, true},
    {"panvk", VK_DRIVER_ID_MESA_PANVK, true},
    {"radv", VK_DRIVER_ID_MESA_RADV, true},
    {"turnip", VK_DRIVER_ID_MESA_TURNIP, true},
    {"V3DV", VK_DRIVER_ID_MESA_V3DV, true},
});

KnownDriver driver_of(const Capabilities& device) {
  const auto* const found = std::ranges::find_if(
      kDrivers, [&](const KnownDriver& known) { return device.driver.starts_with(known.name); });
  return found != kDrivers.end() ? *found : KnownDriver{"", kUnknownDriver, false};
}

/// RADV offers them since Mesa 26.1, on the chips that also have integer dot products.
bool has_float16_dot_product(const Capabilities& device) {
  Version mesa;
  // NOLINTNEXTLINE(bugprone-unchecked-string-to-number-conversion): another driver leaves the version at 0.
  std::sscanf(device.driver.c_str(), "radv Mesa %4u.%4u", &mesa.major_number, &mesa.minor_number);
  return mesa >= Version{26, 1} && device.features.integer_dot_product;
}

/// That release switched size control off on Turnip, and listed only the wider of its two sizes.
void restore_turnip_subgroups(Capabilities& device) {
  constexpr uint32_t kNarrowSize = 64;
  if (std::erase(device.quirks, "full subgroups crash Turnip's compiler on large shaders") == 0) return;
  device.features.subgroup_size_control = true;
  device.min_subgroup_size = std::min(device.subgroup_size, kNarrowSize);
}

}  // namespace

void complete_old_listing(Capabilities& device) {
  const KnownDriver driver = driver_of(device);
  restore_turnip_subgroups(device);
  device.features.float16_dot_product = has_float16_dot_product(device);
  device.features.pipeline_statistics = driver.has_statistics;
  identify(device, {.driver = driver.id});
  // The listed cost already includes the user's PUMICE_SUBMISSION_MS.
  const double submission_cost = device.limits.submission_cost;
  lower(device, driver.id, make_profile("", {}));
  device.limits.submission_cost = submission_cost;
}

}  // namespace pumice::vk::detail
