// The device extensions that Pumice knows, and how their feature bits map to `Features`.
#pragma once

#include "vk/physical_device.hpp"

namespace pumice::vk::detail {

/// An extension, and the version of Vulkan that took it in.
struct Extension {
  const char* name;
  Version core_since{UINT32_MAX, 0};
};

inline constexpr Extension kStorage8{VK_KHR_8BIT_STORAGE_EXTENSION_NAME, {1, 2}};
inline constexpr Extension kNarrowArithmetic{VK_KHR_SHADER_FLOAT16_INT8_EXTENSION_NAME, {1, 2}};
inline constexpr Extension kExtendedTypes{VK_KHR_SHADER_SUBGROUP_EXTENDED_TYPES_EXTENSION_NAME, {1, 2}};
inline constexpr Extension kMemoryModel{VK_KHR_VULKAN_MEMORY_MODEL_EXTENSION_NAME, {1, 2}};
inline constexpr Extension kFloatControls{VK_KHR_SHADER_FLOAT_CONTROLS_EXTENSION_NAME, {1, 2}};
inline constexpr Extension kDriverProperties{VK_KHR_DRIVER_PROPERTIES_EXTENSION_NAME, {1, 2}};
inline constexpr Extension kSizeControl{VK_EXT_SUBGROUP_SIZE_CONTROL_EXTENSION_NAME, {1, 3}};
inline constexpr Extension kMaintenance4{VK_KHR_MAINTENANCE_4_EXTENSION_NAME, {1, 3}};
inline constexpr Extension kDotProduct{VK_KHR_SHADER_INTEGER_DOT_PRODUCT_EXTENSION_NAME, {1, 3}};
inline constexpr Extension kCooperativeMatrix{VK_KHR_COOPERATIVE_MATRIX_EXTENSION_NAME};
inline constexpr Extension kPushDescriptors{VK_KHR_PUSH_DESCRIPTOR_EXTENSION_NAME};
inline constexpr Extension kMemoryBudget{VK_EXT_MEMORY_BUDGET_EXTENSION_NAME};
inline constexpr Extension kNvidiaCores{VK_NV_SHADER_SM_BUILTINS_EXTENSION_NAME};
inline constexpr Extension kArmCores{VK_ARM_SHADER_CORE_BUILTINS_EXTENSION_NAME};
inline constexpr Extension kAmdCores{VK_AMD_SHADER_CORE_PROPERTIES_2_EXTENSION_NAME};
inline constexpr Extension kStatistics{VK_KHR_PIPELINE_EXECUTABLE_PROPERTIES_EXTENSION_NAME};
inline constexpr Extension kPipelineRobustness{VK_EXT_PIPELINE_ROBUSTNESS_EXTENSION_NAME};
inline constexpr Extension kPortabilitySubset{"VK_KHR_portability_subset"};
inline constexpr Extension kBfloat16{"VK_KHR_shader_bfloat16"};
inline constexpr Extension kFloat8{"VK_EXT_shader_float8"};
inline constexpr Extension kFloatDotProduct{"VK_VALVE_shader_mixed_float_dot_product"};

/// VkPhysicalDeviceShaderMixedFloatDotProductFeaturesVALVE, which is newer than the headers that we require.
struct FloatDotProductFeatures {
  static constexpr auto kType = static_cast<VkStructureType>(1000673000);

  VkStructureType sType = kType;
  void* pNext = nullptr;
  VkBool32 float16_to_float32 = VK_FALSE;
  VkBool32 float16_to_float16 = VK_FALSE;
  VkBool32 bfloat16 = VK_FALSE;
  VkBool32 float8_to_float32 = VK_FALSE;
};

/// VkPhysicalDeviceShaderBfloat16FeaturesKHR and VK_COMPONENT_TYPE_BFLOAT16_KHR, which are newer too.
struct Bfloat16Features {
  static constexpr auto kType = static_cast<VkStructureType>(1000141000);
  static constexpr auto kComponentType = static_cast<VkComponentTypeKHR>(1000141000);

  VkStructureType sType = kType;
  void* pNext = nullptr;
  VkBool32 type = VK_FALSE;
  VkBool32 dot_product = VK_FALSE;
  VkBool32 cooperative_matrix = VK_FALSE;
};

inline bool offers(const PhysicalDevice& device, const Extension& extension) {
  return device.capabilities.vulkan >= extension.core_since ||
         has_extension(device.extensions, extension.name);
}

/// NVIDIA's driver checks every access to a buffer, even with robustBufferAccess off, unless the pipeline
/// asks it not to. That is two more instructions for each load. Other drivers are not asked, since enabling
/// the extension may itself cost time.
inline bool can_drop_bounds_checks(const PhysicalDevice& device) {
  return device.driver == VK_DRIVER_ID_NVIDIA_PROPRIETARY && offers(device, kPipelineRobustness);
}

/// Puts `part` into the pNext chain of `head`, if the device knows it.
template <class Head, class Part>
void link(Head& head, Part& part, bool is_known = true) {
  if (is_known) part.pNext = std::exchange(head.pNext, &part);
}

/// A chain that points into itself, for asking about features and for enabling them.
struct FeatureChain {
  explicit FeatureChain(const PhysicalDevice& device) {
    link(core, storage16);
    link(core, storage8, offers(device, kStorage8));
    link(core, narrow, offers(device, kNarrowArithmetic));
    link(core, extended_types, offers(device, kExtendedTypes));
    link(core, memory_model, offers(device, kMemoryModel));
    link(core, size_control, offers(device, kSizeControl));
    link(core, dot_product, offers(device, kDotProduct));
    link(core, matrix, offers(device, kCooperativeMatrix));
    link(core, float_dot_product, offers(device, kFloatDotProduct));
    link(core, bfloat16, offers(device, kBfloat16));
    link(core, statistics, offers(device, kStatistics));
  }
  FeatureChain(const FeatureChain&) = delete;
  FeatureChain& operator=(const FeatureChain&) = delete;
  ~FeatureChain() = default;

  /// Calls `visit(feature, bit)` for every bit that a feature needs.
  template <class Visit>
  void for_each_bit(const Visit& visit) {
    visit(&Features::storage_8bit, storage8.storageBuffer8BitAccess);
    visit(&Features::storage_16bit, storage16.storageBuffer16BitAccess);
    visit(&Features::int8, narrow.shaderInt8);
    visit(&Features::int16, core.features.shaderInt16);
    visit(&Features::int64, core.features.shaderInt64);
    visit(&Features::float16, narrow.shaderFloat16);
    visit(&Features::float64, core.features.shaderFloat64);
    visit(&Features::subgroup_extended_types, extended_types.shaderSubgroupExtendedTypes);
    visit(&Features::subgroup_size_control, size_control.subgroupSizeControl);
    visit(&Features::subgroup_size_control, size_control.computeFullSubgroups);
    visit(&Features::memory_model, memory_model.vulkanMemoryModel);
    visit(&Features::memory_model, memory_model.vulkanMemoryModelDeviceScope);
    visit(&Features::cooperative_matrix, matrix.cooperativeMatrix);
    visit(&Features::cooperative_matrix_bfloat16, bfloat16.type);
    visit(&Features::cooperative_matrix_bfloat16, bfloat16.cooperative_matrix);
    visit(&Features::integer_dot_product, dot_product.shaderIntegerDotProduct);
    visit(&Features::float16_dot_product, float_dot_product.float16_to_float32);
    visit(&Features::pipeline_statistics, statistics.pipelineExecutableInfo);
  }

  VkPhysicalDeviceFeatures2 core{VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_FEATURES_2};
  VkPhysicalDevice16BitStorageFeatures storage16{VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_16BIT_STORAGE_FEATURES};
  VkPhysicalDevice8BitStorageFeatures storage8{VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_8BIT_STORAGE_FEATURES};
  VkPhysicalDeviceShaderFloat16Int8Features narrow{
      VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_SHADER_FLOAT16_INT8_FEATURES};
  VkPhysicalDeviceShaderSubgroupExtendedTypesFeatures extended_types{
      VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_SHADER_SUBGROUP_EXTENDED_TYPES_FEATURES};
  VkPhysicalDeviceVulkanMemoryModelFeatures memory_model{
      VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_MEMORY_MODEL_FEATURES};
  VkPhysicalDeviceSubgroupSizeControlFeatures size_control{
      VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_SUBGROUP_SIZE_CONTROL_FEATURES};
  VkPhysicalDeviceShaderIntegerDotProductFeatures dot_product{
      VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_SHADER_INTEGER_DOT_PRODUCT_FEATURES};
  VkPhysicalDeviceCooperativeMatrixFeaturesKHR matrix{
      VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_COOPERATIVE_MATRIX_FEATURES_KHR};
  FloatDotProductFeatures float_dot_product;
  Bfloat16Features bfloat16;
  VkPhysicalDevicePipelineExecutablePropertiesFeaturesKHR statistics{
      VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_PIPELINE_EXECUTABLE_PROPERTIES_FEATURES_KHR};
};

}  // namespace pumice::vk::detail
