#include "vk/family.hpp"

#include <algorithm>

#include "vk/core_count.hpp"

namespace pumice::vk::detail {
namespace {

constexpr uint32_t kAppleSubgroupSize = 32;

bool is_named(const Capabilities& device, std::initializer_list<std::string_view> fragments) {
  return std::ranges::any_of(
      fragments, [&](std::string_view fragment) { return device.name.find(fragment) != std::string::npos; });
}

Vendor vendor_of(const Capabilities& device, VkDriverId driver) {
  // Asahi's driver reports Mesa's vendor id.
  if (driver == VK_DRIVER_ID_MESA_HONEYKRISP) return Vendor::apple;
  switch (device.vendor_id) {
    case 0x1002: return Vendor::amd;
    case 0x106b: return Vendor::apple;
    case 0x13b5: return Vendor::arm;
    case 0x14e4: return Vendor::broadcom;
    case 0x1010: return Vendor::imagination;
    case 0x8086: return Vendor::intel;
    case 0x10de: return Vendor::nvidia;
    case 0x5143: return Vendor::qualcomm;
    default: return device.vendor;
  }
}

/// The smallest size is 0 if the driver lacks size control.
uint32_t narrowest_subgroup(const Capabilities& device) {
  return device.min_subgroup_size != 0 ? device.min_subgroup_size : device.subgroup_size;
}

/// Names decide where the clues are missing: on drivers without float8, and in old device listings. RADV's
/// names end in that of the chip, and AMD's own drivers give only the product's.
Family amd_family(const Capabilities& device, const Clues& clues) {
  // GCN, which includes the Vega graphics of APUs, has only subgroups of 64.
  if (narrowest_subgroup(device) == 64) return Family::gcn;
  if (clues.has_float8 || is_named(device, {"GFX12", "NAVI4", "RX 9", "PRO R9"})) return Family::rdna4;
  // RADV offers cooperative matrices only where the hardware has them.
  const bool has_real_matrices = clues.driver == VK_DRIVER_ID_MESA_RADV && device.features.cooperative_matrix;
  if (clues.has_mixed_sign_dot_product || has_real_matrices ||
      is_named(device, {"GFX11", "NAVI3", "PHOENIX", "STRIX", "KRACKAN", "RX 7", "PRO W7", " 740M", " 760M",
                        " 780M", " 840M", " 860M", " 880M", " 890M", " 8040S", " 8050S", " 8060S"}))
    return Family::rdna3;
  return Family::rdna2;
}

/// Vulkan does not tell how fast the tensor cores are. Only the names of these GPUs do; the RTX A1000 is not
/// one of them.
Family nvidia_family(const Capabilities& device) {
  const bool is_datacenter = is_named(device, {"A100", "A800", "H100", "H200", "H800", "B200", "B300"});
  return is_datacenter && !is_named(device, {"RTX"}) ? Family::nvidia_datacenter : Family::nvidia;
}

Family family_of(const Capabilities& device, const Clues& clues) {
  if (device.kind == DeviceKind::software) return Family::software;
  switch (device.vendor) {
    case Vendor::amd: return amd_family(device, clues);
    // Xe2 dropped SIMD8.
    case Vendor::intel: return narrowest_subgroup(device) == 16 ? Family::intel_xe2 : Family::intel_xe;
    case Vendor::apple: return Family::apple;
    case Vendor::arm: return Family::mali;
    case Vendor::broadcom: return Family::v3d;
    case Vendor::nvidia: return nvidia_family(device);
    case Vendor::qualcomm: return Family::adreno;
    case Vendor::imagination:
    case Vendor::other: break;
  }
  // Samsung's Xclipse GPUs are licensed RDNA, and Qualcomm's Windows driver has a vendor id of its own.
  if (clues.driver == VK_DRIVER_ID_SAMSUNG_PROPRIETARY) return amd_family(device, clues);
  return is_named(device, {"Adreno"}) ? Family::adreno : Family::other;
}

/// Apple's GPUs run every compute shader in full subgroups of 32, whatever their driver lets a pipeline ask.
bool has_fixed_subgroups(const Capabilities& device) {
  return device.family == Family::apple && device.subgroup_size == kAppleSubgroupSize;
}

}  // namespace

void identify(Capabilities& device, const Clues& clues) {
  device.vendor = vendor_of(device, clues.driver);
  device.family = family_of(device, clues);
  if (device.cores == 0) device.cores = estimated_cores(device.family, device.name);
  // MoltenVK reports sizes from 4 to 32, none of which a pipeline may ask for.
  if (has_fixed_subgroups(device)) device.min_subgroup_size = device.max_subgroup_size = kAppleSubgroupSize;
  device.features.full_subgroups = can_fill_subgroups(device);
  device.features.lane_layout =
      (device.family == Family::nvidia || device.family == Family::nvidia_datacenter) &&
      device.features.cooperative_matrix;
}

bool can_fill_subgroups(const Capabilities& device) {
  return device.features.subgroup_size_control || has_fixed_subgroups(device);
}

}  // namespace pumice::vk::detail
