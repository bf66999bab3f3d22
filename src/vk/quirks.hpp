// Known faults of drivers.
#pragma once

#include "vk/api.hpp"

namespace pumice::vk::detail {

/// Takes away what the driver offers but gets wrong, and adds each reason to `Capabilities::quirks`.
void work_around_faults(Capabilities& device, VkDriverId driver);

}  // namespace pumice::vk::detail
