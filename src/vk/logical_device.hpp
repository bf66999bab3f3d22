// Opening a device.
#pragma once

#include "vk/physical_device.hpp"

namespace pumice::vk::detail {

/// Enables the features in the capabilities and no others, so that validation catches any other use.
VkDevice create_logical_device(const Driver& driver, const PhysicalDevice& device);

}  // namespace pumice::vk::detail
