// Which pipelines are built without the driver's bounds checks.
#include "vk/disguise.hpp"
#include "vk/kernels.hpp"
#include "vk/private_api.hpp"

namespace pumice::testing {
namespace {

using BoundsChecks = GpuTest;

/// Builds one shader as an application does, and then as the compiler does. Returns for each pipeline whether
/// it asked for no checks.
std::vector<bool> unchecked_pipelines(VkDriverId id) {
  Disguise driver({.driver = id});
  std::vector<bool> unchecked;
  driver.CreateComputePipelines.replacement = [&](VkDevice device, VkPipelineCache cache, uint32_t count,
                                                  const VkComputePipelineCreateInfo* info, auto... rest) {
    const auto* robustness = static_cast<const VkPipelineRobustnessCreateInfoEXT*>(info->pNext);
    unchecked.push_back(robustness != nullptr &&
                        robustness->storageBuffers == VK_PIPELINE_ROBUSTNESS_BUFFER_BEHAVIOR_DISABLED_EXT);
    return driver.CreateComputePipelines.real(device, cache, count, info, rest...);
  };
  const TemporaryFolder folder;
  const vk::Device device = driver.open({.cache_folder = folder.path()});
  const vk::PipelineSource source{.glsl = kStep};
  const vk::Pipeline own = device.pipeline(source);
  EXPECT_NE(vk::detail::pipelines_from(device, {&source, 1}, {}, {}).at(0).handle(), own.handle());
  EXPECT_EQ(device.stats().at("pipelines_loaded") > 0 && unchecked.back(), false) << "their code differs";
  return unchecked;
}

TEST_F(BoundsChecks, AreDroppedOnlyFromTheCompilersShadersOnNvidia) {
  EXPECT_EQ(unchecked_pipelines(VK_DRIVER_ID_MESA_RADV), std::vector({false, false}));
  EXPECT_EQ(unchecked_pipelines(VK_DRIVER_ID_NVIDIA_PROPRIETARY), std::vector({false, true}));
}

}  // namespace
}  // namespace pumice::testing
