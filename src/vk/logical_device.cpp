#include "vk/logical_device.hpp"

#include <algorithm>

#include "vk/extensions.hpp"

namespace pumice::vk::detail {
namespace {

std::vector<const char*> extensions_to_enable(const PhysicalDevice& device) {
  const Features& features = device.capabilities.features;
  std::vector<const char*> names;
  const auto enable = [&](const Extension& extension, bool is_needed) {
    if (is_needed && device.capabilities.vulkan < extension.core_since) names.push_back(extension.name);
  };
  enable(kDotProduct, features.integer_dot_product);
  enable(kStorage8, features.storage_8bit);
  enable(kNarrowArithmetic, features.float16 || features.int8);
  enable(kExtendedTypes, features.subgroup_extended_types);
  enable(kMemoryModel, features.memory_model);
  enable(kFloatControls, features.preserve_specials_float32 || features.preserve_specials_float16 ||
                             features.preserve_subnormals_float16 || features.round_to_even_float16 ||
                             features.round_to_even_float32);
  enable(kSizeControl, features.subgroup_size_control);
  enable(kCooperativeMatrix, features.cooperative_matrix);
  enable(kBfloat16, features.cooperative_matrix_bfloat16);
  enable(kFloatDotProduct, features.float16_dot_product);
  enable(kStatistics, features.pipeline_statistics);
  enable(kPushDescriptors, features.push_descriptors);
  enable(kMemoryBudget, features.memory_budget);
  enable(kPipelineRobustness, can_drop_bounds_checks(device));
  enable(kPortabilitySubset, offers(device, kPortabilitySubset));
  return names;
}

}  // namespace

VkDevice create_logical_device(const Driver& driver, const PhysicalDevice& device) {
  const std::vector<const char*> extensions = extensions_to_enable(device);
  // The chain may name only what is enabled, so it is built for a device that offers just that.
  PhysicalDevice as_enabled = device;
  std::erase_if(as_enabled.extensions, [&](const VkExtensionProperties& offered) {
    return std::ranges::count(extensions, std::string_view(offered.extensionName)) == 0;
  });
  FeatureChain chain(as_enabled);
  chain.for_each_bit([&](bool Features::* feature, VkBool32& bit) {
    bit = device.capabilities.features.*feature ? VK_TRUE : VK_FALSE;
  });
  VkPhysicalDevicePipelineRobustnessFeaturesEXT robustness{
      .sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_PIPELINE_ROBUSTNESS_FEATURES_EXT,
      .pipelineRobustness = VK_TRUE};
  link(chain.core, robustness, can_drop_bounds_checks(device));

  const float priority = 1;
  const VkDeviceQueueCreateInfo queue{.sType = VK_STRUCTURE_TYPE_DEVICE_QUEUE_CREATE_INFO,
                                      .queueFamilyIndex = device.queue_family,
                                      .queueCount = 1,
                                      .pQueuePriorities = &priority};
  const VkDeviceCreateInfo info{.sType = VK_STRUCTURE_TYPE_DEVICE_CREATE_INFO,
                                .pNext = &chain.core,
                                .queueCreateInfoCount = 1,
                                .pQueueCreateInfos = &queue,
                                .enabledExtensionCount = static_cast<uint32_t>(extensions.size()),
                                .ppEnabledExtensionNames = extensions.data()};
  VkDevice handle = nullptr;
  check(driver.api().CreateDevice(device.handle, &info, nullptr, &handle), "open the Vulkan device");
  return handle;
}

}  // namespace pumice::vk::detail
