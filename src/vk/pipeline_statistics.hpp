// Reading VK_KHR_pipeline_executable_properties, in which each driver chooses its own names and units.
#pragma once

#include "vk/api.hpp"
#include "vk/private_api.hpp"

namespace pumice::vk::detail {

/// For a pipeline that was built to capture statistics. They only advise, so a failure gives empty ones.
PipelineStatistics read_statistics(const DeviceApi& api, VkDriverId driver, VkPipeline pipeline);

}  // namespace pumice::vk::detail
