#include "vk/quirks.hpp"

namespace pumice::vk::detail {
namespace {

struct Quirk {
  VkDriverId driver;
  bool (*applies)(const Capabilities&);
  /// Returns whether the device had anything to take away.
  bool (*work_around)(Capabilities&);
  std::string_view fault;
};

bool always(const Capabilities& /*device*/) { return true; }
bool is_amd(const Capabilities& device) { return device.vendor == Vendor::amd; }
bool is_wider_than_8(const Capabilities& device) { return device.subgroup_size > 8; }
bool is_before_xe2(const Capabilities& device) { return device.family == Family::intel_xe; }
bool is_before_rdna3(const Capabilities& device) {
  return device.family == Family::gcn || device.family == Family::rdna2;
}

template <bool Features::* kFeature>
bool switch_off(Capabilities& device) {
  return std::exchange(device.features.*kFeature, false);
}

bool drop_timestamps(Capabilities& device) { return std::exchange(device.timestamps, false); }

bool keep_narrowest_subgroups(Capabilities& device) {
  return device.features.subgroup_size_control &&
         std::exchange(device.max_subgroup_size, device.min_subgroup_size) != device.min_subgroup_size;
}

constexpr auto kDropMatrices = switch_off<&Features::cooperative_matrix>;
constexpr std::string_view kSlowOnIntel =
    "cooperative matrices are slower than scalar code on Intel before Xe2";
constexpr std::string_view kSlowOnAmd = "cooperative matrices are emulated, and slow, on AMD before RDNA3";

/// Lavapipe's were seen by this project. The others are from ggml, ncnn and the drivers' sources.
constexpr auto kQuirks = std::to_array<Quirk>({
    {VK_DRIVER_ID_MESA_LLVMPIPE, is_wider_than_8, kDropMatrices,
     "cooperative matrices crash lavapipe with subgroups above 8"},
    {VK_DRIVER_ID_MESA_LLVMPIPE, is_wider_than_8, switch_off<&Features::float64>,
     "doubles crash lavapipe with subgroups above 8"},
    {VK_DRIVER_ID_AMD_PROPRIETARY, is_before_rdna3, kDropMatrices, kSlowOnAmd},
    {VK_DRIVER_ID_AMD_OPEN_SOURCE, is_before_rdna3, kDropMatrices, kSlowOnAmd},
    {VK_DRIVER_ID_INTEL_OPEN_SOURCE_MESA, is_before_xe2, kDropMatrices, kSlowOnIntel},
    {VK_DRIVER_ID_INTEL_PROPRIETARY_WINDOWS, is_before_xe2, kDropMatrices, kSlowOnIntel},
    {VK_DRIVER_ID_QUALCOMM_PROPRIETARY, always, kDropMatrices,
     "unrolled cooperative matrices break on Adreno"},
    // The wider size leaves each invocation half the registers. Turnip uses it for full subgroups by default.
    {VK_DRIVER_ID_MESA_TURNIP, always, keep_narrowest_subgroups,
     "full subgroups of the wider size crash Turnip's compiler on large shaders"},
    {VK_DRIVER_ID_MOLTENVK, always, drop_timestamps, "MoltenVK's timestamps do not bracket a dispatch"},
    {VK_DRIVER_ID_MOLTENVK, is_amd, switch_off<&Features::subgroup_arithmetic>,
     "subgroup arithmetic fails in MoltenVK on AMD"},
    {VK_DRIVER_ID_MOLTENVK, is_amd, switch_off<&Features::subgroup_shuffle>,
     "subgroup shuffles fail in MoltenVK on AMD"},
});

}  // namespace

void work_around_faults(Capabilities& device, VkDriverId driver) {
  for (const Quirk& quirk : kQuirks) {
    if (quirk.driver == driver && quirk.applies(device) && quirk.work_around(device))
      device.quirks.emplace_back(quirk.fault);
  }
}

}  // namespace pumice::vk::detail
