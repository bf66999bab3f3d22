// Telling which kind of GPU a device is. Vulkan has no query for that, so it is inferred from the reports.
#pragma once

#include "vk/api.hpp"

namespace pumice::vk::detail {

/// What a driver reports beyond `Capabilities` that tells GPUs apart.
struct Clues {
  VkDriverId driver = kUnknownDriver;
  /// The hardware multiplies signed by unsigned bytes in a dot product, which AMD's does since RDNA3.
  bool has_mixed_sign_dot_product = false;
  /// VK_EXT_shader_float8, which AMD offers since RDNA4.
  bool has_float8 = false;
};

/// Fills in the vendor, the family, the features that follow from them, and an estimate of the core count if
/// the driver gave none. It goes by the driver's own reports, so call it before `lower`.
void identify(Capabilities& device, const Clues& clues);

/// Whether pipelines can have full subgroups of a known size, given the device's other features.
bool can_fill_subgroups(const Capabilities& device);

}  // namespace pumice::vk::detail
