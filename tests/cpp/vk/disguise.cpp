#include "vk/disguise.hpp"

#include <algorithm>
#include <map>

namespace pumice::testing {
namespace {

/// The start that all of Vulkan's feature structures share.
struct FirstFeature {
  VkStructureType sType;
  void* pNext;
  VkBool32 is_on;
};

/// The feature structures of the extensions that a report may add. The real device never keeps these, so
/// that the tests behave alike on every driver.
const std::map<std::string, VkStructureType> kFeatureTypes{
    {kFloatDotProductExtension, static_cast<VkStructureType>(1000673000)},
    {VK_KHR_PIPELINE_EXECUTABLE_PROPERTIES_EXTENSION_NAME,
     VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_PIPELINE_EXECUTABLE_PROPERTIES_FEATURES_KHR}};

/// Calls `change` with the structure of this type in a pNext chain, if there is one.
template <class Part, class Change>
void change_part(void* chain, VkStructureType type, const Change& change) {
  for (auto* part = static_cast<VkBaseOutStructure*>(chain); part != nullptr; part = part->pNext) {
    if (part->sType == type) change(*reinterpret_cast<Part*>(part));
  }
}

template <class Item>
VkResult give(const std::vector<Item>& items, uint32_t* count, Item* out) {
  *count = items.size();
  if (out != nullptr) std::ranges::copy(items, out);
  return VK_SUCCESS;
}

}  // namespace

Disguise::Disguise(Report report) : report_(std::move(report)) {
  GetPhysicalDeviceProperties2.replacement = [this](VkPhysicalDevice handle,
                                                    VkPhysicalDeviceProperties2* out) {
    GetPhysicalDeviceProperties2.real(handle, out);
    change_properties(*out);
  };
  GetPhysicalDeviceFeatures2.replacement = [this](VkPhysicalDevice handle, VkPhysicalDeviceFeatures2* out) {
    GetPhysicalDeviceFeatures2.real(handle, out);
    change_features(*out);
  };
  EnumerateDeviceExtensionProperties.replacement = [this](VkPhysicalDevice handle, const char*,
                                                          uint32_t* count, VkExtensionProperties* out) {
    auto all = vk::detail::enumerate<VkExtensionProperties>(
        [&](auto... real_out) { EnumerateDeviceExtensionProperties.real(handle, nullptr, real_out...); });
    std::erase_if(all, [](const VkExtensionProperties& real) {
      const std::string name = real.extensionName;
      return kFeatureTypes.contains(name) || name == "VK_EXT_shader_float8" || name.starts_with("VK_NV_") ||
             name.starts_with("VK_AMD_");
    });
    for (const std::string& name : report_.extensions)
      name.copy(all.emplace_back().extensionName, VK_MAX_EXTENSION_NAME_SIZE - 1);
    if (report_.has_matrices) all.push_back({VK_KHR_COOPERATIVE_MATRIX_EXTENSION_NAME});
    return give(all, count, out);
  };
  GetPhysicalDeviceCooperativeMatrixPropertiesKHR.replacement = [](VkPhysicalDevice, uint32_t* count,
                                                                   auto* out) {
    constexpr VkComponentTypeKHR kHalf = VK_COMPONENT_TYPE_FLOAT16_KHR;
    constexpr VkComponentTypeKHR kFloat = VK_COMPONENT_TYPE_FLOAT32_KHR;
    return give<VkCooperativeMatrixPropertiesKHR>(
        {{VK_STRUCTURE_TYPE_COOPERATIVE_MATRIX_PROPERTIES_KHR, nullptr, 16, 16, 16, kHalf, kHalf, kFloat,
          kFloat, VK_FALSE, VK_SCOPE_SUBGROUP_KHR}},
        count, out);
  };
  CreateDevice.replacement = [this](VkPhysicalDevice handle, const VkDeviceCreateInfo* info, auto*,
                                    VkDevice* device) { return create_device(handle, *info, device); };
}

vk::Capabilities Disguise::capabilities(const vk::Options& options) const {
  const vk::Instance instance(this->options(options));
  return instance.devices().at(instance.find());
}

void Disguise::change_properties(VkPhysicalDeviceProperties2& properties) const {
  std::ranges::fill(properties.properties.deviceName, '\0');
  report_.name.copy(properties.properties.deviceName, VK_MAX_PHYSICAL_DEVICE_NAME_SIZE - 1);
  properties.properties.vendorID = report_.vendor_id;
  properties.properties.deviceType = report_.type;
  void* const chain = properties.pNext;
  change_part<VkPhysicalDeviceDriverProperties>(chain, VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_DRIVER_PROPERTIES,
                                                [&](auto& part) { part.driverID = report_.driver; });
  change_part<VkPhysicalDeviceSubgroupProperties>(
      chain, VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_SUBGROUP_PROPERTIES,
      [&](auto& part) { part.subgroupSize = report_.subgroup_sizes[0]; });
  change_part<VkPhysicalDeviceSubgroupSizeControlProperties>(
      chain, VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_SUBGROUP_SIZE_CONTROL_PROPERTIES, [&](auto& part) {
        part.minSubgroupSize = report_.subgroup_sizes[1];
        part.maxSubgroupSize = report_.subgroup_sizes[2];
        part.requiredSubgroupSizeStages = report_.can_pin_subgroups ? VK_SHADER_STAGE_COMPUTE_BIT : 0;
      });
  change_part<VkPhysicalDeviceShaderIntegerDotProductProperties>(
      chain, VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_SHADER_INTEGER_DOT_PRODUCT_PROPERTIES, [&](auto& part) {
        part.integerDotProduct4x8BitPackedMixedSignednessAccelerated = report_.has_mixed_sign_dot_product;
      });
  change_part<VkPhysicalDeviceShaderSMBuiltinsPropertiesNV>(
      chain, VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_SHADER_SM_BUILTINS_PROPERTIES_NV,
      [&](auto& part) { part.shaderSMCount = report_.cores; });
  change_part<VkPhysicalDeviceShaderCoreBuiltinsPropertiesARM>(
      chain, VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_SHADER_CORE_BUILTINS_PROPERTIES_ARM,
      [&](auto& part) { part.shaderCoreCount = report_.cores; });
}

void Disguise::change_features(VkPhysicalDeviceFeatures2& features) const {
  for (const auto& [name, type] : kFeatureTypes)
    change_part<FirstFeature>(features.pNext, type, [](auto& part) { part.is_on = VK_TRUE; });
  change_part<FirstFeature>(features.pNext, VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_COOPERATIVE_MATRIX_FEATURES_KHR,
                            [&](auto& part) { part.is_on = report_.has_matrices; });
}

VkResult Disguise::create_device(VkPhysicalDevice handle, VkDeviceCreateInfo info, VkDevice* device) {
  std::vector<const char*> real_extensions;
  for (const char* name : std::span(info.ppEnabledExtensionNames, info.enabledExtensionCount)) {
    if (!kFeatureTypes.contains(name)) {
      real_extensions.push_back(name);
      continue;
    }
    for (auto* before = reinterpret_cast<VkBaseOutStructure*>(&info); before->pNext != nullptr;
         before = before->pNext) {
      if (before->pNext->sType != kFeatureTypes.at(name)) continue;
      if (reinterpret_cast<FirstFeature*>(before->pNext)->is_on == VK_TRUE) enabled.emplace_back(name);
      before->pNext = before->pNext->pNext;
      break;
    }
  }
  info.enabledExtensionCount = real_extensions.size();
  info.ppEnabledExtensionNames = real_extensions.data();
  return CreateDevice.real(handle, &info, nullptr, device);
}

}  // namespace pumice::testing
