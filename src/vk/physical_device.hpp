// Finding out what a device offers.
#pragma once

#include <optional>

#include "vk/driver.hpp"

namespace pumice::vk::detail {

struct PhysicalDevice {
  VkPhysicalDevice handle = nullptr;
  Capabilities capabilities;
  VkDriverId driver = kUnknownDriver;
  /// Changes whenever compiled pipelines may: with the device, the driver, the family or the features in use.
  std::string cache_identity;
  std::vector<VkExtensionProperties> extensions;
  uint32_t queue_family = 0;
  uint32_t timestamp_bits = 0;
  float timestamp_nanoseconds = 0;
  /// The most subgroups in a group of a pipeline that asks for a subgroup size; 0 if none may ask.
  uint32_t max_pinned_subgroups = 0;
};

/// Absent for a device below Vulkan 1.1, or with no compute queue (in `queue_family`, if that is given).
std::optional<PhysicalDevice> probe(const Driver& driver, VkPhysicalDevice handle,
                                    std::optional<uint32_t> queue_family = std::nullopt);

}  // namespace pumice::vk::detail
