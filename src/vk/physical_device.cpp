#include "vk/physical_device.hpp"

#include <algorithm>
#include <pumice/value.hpp>

#include "support/fail.hpp"
#include "vk/extensions.hpp"
#include "vk/family.hpp"

namespace pumice::vk::detail {
namespace {

/// Parts that the device does not know stay as they start.
struct Properties {
  Properties(const InstanceApi& api, const PhysicalDevice& device) {
    link(core, identity);
    link(core, subgroup);
    link(core, allocation);
    link(core, buffer, offers(device, kMaintenance4));
    link(core, driver, offers(device, kDriverProperties));
    link(core, floats, offers(device, kFloatControls));
    link(core, size_control, offers(device, kSizeControl));
    link(core, dot_product, offers(device, kDotProduct));
    link(core, nvidia, offers(device, kNvidiaCores));
    link(core, amd, offers(device, kAmdCores));
    link(core, arm, offers(device, kArmCores));
    api.GetPhysicalDeviceProperties2(device.handle, &core);
  }

  VkPhysicalDeviceProperties2 core{VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_PROPERTIES_2};
  VkPhysicalDeviceIDProperties identity{VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_ID_PROPERTIES};
  VkPhysicalDeviceSubgroupProperties subgroup{VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_SUBGROUP_PROPERTIES};
  VkPhysicalDeviceMaintenance3Properties allocation{
      VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_MAINTENANCE_3_PROPERTIES};
  VkPhysicalDeviceMaintenance4Properties buffer{
      .sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_MAINTENANCE_4_PROPERTIES, .maxBufferSize = UINT64_MAX};
  // NOLINTNEXTLINE(bugprone-invalid-enum-default-initialization): 0 stands for an unknown driver.
  VkPhysicalDeviceDriverProperties driver{VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_DRIVER_PROPERTIES};
  VkPhysicalDeviceFloatControlsProperties floats{VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_FLOAT_CONTROLS_PROPERTIES};
  VkPhysicalDeviceSubgroupSizeControlProperties size_control{
      VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_SUBGROUP_SIZE_CONTROL_PROPERTIES};
  VkPhysicalDeviceShaderIntegerDotProductProperties dot_product{
      VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_SHADER_INTEGER_DOT_PRODUCT_PROPERTIES};
  VkPhysicalDeviceShaderSMBuiltinsPropertiesNV nvidia{
      VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_SHADER_SM_BUILTINS_PROPERTIES_NV};
  VkPhysicalDeviceShaderCoreProperties2AMD amd{
      VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_SHADER_CORE_PROPERTIES_2_AMD};
  VkPhysicalDeviceShaderCoreBuiltinsPropertiesARM arm{
      VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_SHADER_CORE_BUILTINS_PROPERTIES_ARM};
};

DeviceKind kind_of(VkPhysicalDeviceType type) {
  switch (type) {
    case VK_PHYSICAL_DEVICE_TYPE_DISCRETE_GPU: return DeviceKind::discrete;
    case VK_PHYSICAL_DEVICE_TYPE_INTEGRATED_GPU: return DeviceKind::integrated;
    case VK_PHYSICAL_DEVICE_TYPE_VIRTUAL_GPU: return DeviceKind::virtualized;
    case VK_PHYSICAL_DEVICE_TYPE_CPU: return DeviceKind::software;
    default: return DeviceKind::other;
  }
}

Limits limits_of(const Properties& properties) {
  const VkPhysicalDeviceLimits& limits = properties.core.properties.limits;
  return {.group_count = std::to_array(limits.maxComputeWorkGroupCount),
          .group_size = std::to_array(limits.maxComputeWorkGroupSize),
          .group_invocations = limits.maxComputeWorkGroupInvocations,
          .shared_bytes = limits.maxComputeSharedMemorySize,
          .push_bytes = limits.maxPushConstantsSize,
          .storage_buffers =
              std::min(limits.maxPerStageDescriptorStorageBuffers, limits.maxDescriptorSetStorageBuffers),
          .binding_bytes = limits.maxStorageBufferRange,
          .binding_alignment = limits.minStorageBufferOffsetAlignment,
          .parameter_bytes = limits.maxUniformBufferRange,
          .parameter_alignment = limits.minUniformBufferOffsetAlignment,
          .allocation_bytes =
              std::min(properties.allocation.maxMemoryAllocationSize, properties.buffer.maxBufferSize)};
}

void read_properties(const Properties& properties, PhysicalDevice& device) {
  const VkPhysicalDeviceProperties& core = properties.core.properties;
  Capabilities& capabilities = device.capabilities;
  capabilities.name = core.deviceName;
  capabilities.driver = offers(device, kDriverProperties)
                            ? text("{} {}", properties.driver.driverName, properties.driver.driverInfo)
                            : text("version {:#x}", core.driverVersion);
  capabilities.kind = kind_of(core.deviceType);
  capabilities.vendor_id = core.vendorID;
  capabilities.device_id = core.deviceID;
  capabilities.uuid = std::to_array(properties.identity.deviceUUID);
  capabilities.cores = std::max({properties.nvidia.shaderSMCount, properties.amd.activeComputeUnitCount,
                                 properties.arm.shaderCoreCount});
  capabilities.subgroup_size = properties.subgroup.subgroupSize;
  capabilities.min_subgroup_size = properties.size_control.minSubgroupSize;
  capabilities.max_subgroup_size = properties.size_control.maxSubgroupSize;
  capabilities.limits = limits_of(properties);
  device.driver = properties.driver.driverID;
  device.timestamp_nanoseconds = core.limits.timestampPeriod;
  if ((properties.size_control.requiredSubgroupSizeStages & VK_SHADER_STAGE_COMPUTE_BIT) != 0) {
    device.max_pinned_subgroups = properties.size_control.maxComputeWorkgroupSubgroups;
  }
}

Features read_features(const InstanceApi& api, const PhysicalDevice& device, const Properties& properties) {
  FeatureChain chain(device);
  api.GetPhysicalDeviceFeatures2(device.handle, &chain.core);
  Features features;
  chain.for_each_bit([&](bool Features::* feature, VkBool32 /*bit*/) { features.*feature = true; });
  chain.for_each_bit([&](bool Features::* feature, VkBool32 bit) { features.*feature &= bit == VK_TRUE; });

  const auto subgroups_can = [&](VkSubgroupFeatureFlags wanted) {
    return (properties.subgroup.supportedOperations & wanted) == wanted;
  };
  features.subgroup_arithmetic = subgroups_can(VK_SUBGROUP_FEATURE_ARITHMETIC_BIT);
  features.subgroup_shuffle =
      subgroups_can(VK_SUBGROUP_FEATURE_SHUFFLE_BIT | VK_SUBGROUP_FEATURE_SHUFFLE_RELATIVE_BIT);
  // Where the size cannot vary, there is no need for compute shaders to be able to ask for one.
  features.subgroup_size_control &=
      device.max_pinned_subgroups > 0 ||
      properties.size_control.minSubgroupSize == properties.size_control.maxSubgroupSize;
  features.integer_dot_product &=
      properties.dot_product.integerDotProduct4x8BitPackedSignedAccelerated == VK_TRUE ||
      device.capabilities.kind == DeviceKind::software;
  features.preserve_specials_float32 = properties.floats.shaderSignedZeroInfNanPreserveFloat32 == VK_TRUE;
  features.preserve_specials_float16 = properties.floats.shaderSignedZeroInfNanPreserveFloat16 == VK_TRUE;
  features.preserve_subnormals_float16 = properties.floats.shaderDenormPreserveFloat16 == VK_TRUE;
  features.round_to_even_float16 = properties.floats.shaderRoundingModeRTEFloat16 == VK_TRUE;
  features.round_to_even_float32 = properties.floats.shaderRoundingModeRTEFloat32 == VK_TRUE;
  features.push_descriptors = offers(device, kPushDescriptors);
  features.memory_budget = offers(device, kMemoryBudget);
  return features;
}

/// The pairs of operand and accumulator type that shaders can use with the features that Pumice enables.
struct MatrixTypes {
  VkComponentTypeKHR vulkan_operand;
  VkComponentTypeKHR vulkan_accumulator;
  ElementType operand;
  ElementType accumulator;
};

constexpr auto kMatrixTypes = std::to_array<MatrixTypes>({
    {VK_COMPONENT_TYPE_FLOAT16_KHR, VK_COMPONENT_TYPE_FLOAT32_KHR, ElementType::float16,
     ElementType::float32},
    {Bfloat16Features::kComponentType, VK_COMPONENT_TYPE_FLOAT32_KHR, ElementType::bfloat16,
     ElementType::float32},
    {VK_COMPONENT_TYPE_SINT8_KHR, VK_COMPONENT_TYPE_SINT32_KHR, ElementType::int8, ElementType::int32},
});

void read_cooperative_matrices(const InstanceApi& api, VkPhysicalDevice handle, Capabilities& capabilities) {
  if (api.GetPhysicalDeviceCooperativeMatrixPropertiesKHR == nullptr) return;
  const auto query = [&](auto... out) {
    check(api.GetPhysicalDeviceCooperativeMatrixPropertiesKHR(handle, out...), "list cooperative matrices");
  };
  const VkCooperativeMatrixPropertiesKHR blank{.sType = VK_STRUCTURE_TYPE_COOPERATIVE_MATRIX_PROPERTIES_KHR,
                                               .scope = VK_SCOPE_DEVICE_KHR};
  for (const auto& offer : enumerate(query, blank)) {
    if (offer.scope != VK_SCOPE_SUBGROUP_KHR || offer.saturatingAccumulation != VK_FALSE ||
        offer.AType != offer.BType || offer.CType != offer.ResultType)
      continue;
    for (const MatrixTypes& types : kMatrixTypes) {
      if (offer.AType != types.vulkan_operand || offer.CType != types.vulkan_accumulator) continue;
      capabilities.cooperative_matrices.push_back(
          {types.operand, types.accumulator, offer.MSize, offer.NSize, offer.KSize});
      capabilities.features.cooperative_matrix_int8 |= types.operand == ElementType::int8;
    }
  }
}

void read_memory(const InstanceApi& api, PhysicalDevice& device) {
  VkPhysicalDeviceMemoryProperties memory;
  api.GetPhysicalDeviceMemoryProperties(device.handle, &memory);
  Capabilities& capabilities = device.capabilities;
  std::array<uint64_t, VK_MAX_MEMORY_HEAPS> local_bytes{};
  std::array<bool, VK_MAX_MEMORY_HEAPS> is_mappable{};
  for (const VkMemoryType& type : std::span(memory.memoryTypes, memory.memoryTypeCount)) {
    const auto has = [&](VkMemoryPropertyFlags flag) { return (type.propertyFlags & flag) != 0; };
    if (!has(VK_MEMORY_PROPERTY_DEVICE_LOCAL_BIT) || has(VK_MEMORY_PROPERTY_PROTECTED_BIT)) continue;
    local_bytes.at(type.heapIndex) = memory.memoryHeaps[type.heapIndex].size;
    is_mappable.at(type.heapIndex) |= has(VK_MEMORY_PROPERTY_HOST_VISIBLE_BIT);
  }
  capabilities.memory_bytes = std::ranges::max(local_bytes);
  // Every heap of the largest size counts: an APU with 512 MiB has two of 256, and the host can map only one.
  capabilities.features.mappable_memory = true;
  for (uint32_t heap = 0; heap < memory.memoryHeapCount; ++heap) {
    if (local_bytes.at(heap) == capabilities.memory_bytes && !is_mappable.at(heap))
      capabilities.features.mappable_memory = false;
  }
  capabilities.features.unified_memory =
      capabilities.features.mappable_memory &&
      (capabilities.kind == DeviceKind::integrated || capabilities.kind == DeviceKind::software);
}

/// Prefers a family without graphics, which does not wait behind the desktop's drawing.
bool choose_queue_family(const InstanceApi& api, PhysicalDevice& device, std::optional<uint32_t> wanted) {
  const auto families = enumerate<VkQueueFamilyProperties>(
      [&](auto... out) { api.GetPhysicalDeviceQueueFamilyProperties(device.handle, out...); });
  int best_rank = 0;
  for (uint32_t index = 0; index < families.size(); ++index) {
    const VkQueueFamilyProperties& family = families[index];
    if ((family.queueFlags & VK_QUEUE_COMPUTE_BIT) == 0 || wanted.value_or(index) != index) continue;
    const int rank = (family.queueFlags & VK_QUEUE_GRAPHICS_BIT) == 0 ? 2 : 1;
    if (rank <= best_rank) continue;
    best_rank = rank;
    device.queue_family = index;
    device.timestamp_bits = family.timestampValidBits;
  }
  device.capabilities.timestamps = device.timestamp_bits > 0;
  return best_rank > 0;
}

std::string cache_identity(const VkPhysicalDeviceProperties& core, const Capabilities& capabilities) {
  return text("device {} {} driver {} {} {} Vulkan {} family {} features {}", core.vendorID, core.deviceID,
              core.driverVersion, capabilities.driver, std::span(core.pipelineCacheUUID), capabilities.vulkan,
              capabilities.family, join(list_features(capabilities.features) | std::views::values, ","));
}

}  // namespace

std::optional<PhysicalDevice> probe(const Driver& driver, VkPhysicalDevice handle,
                                    std::optional<uint32_t> queue_family) {
  const InstanceApi& api = driver.api();
  PhysicalDevice device{.handle = handle};
  Capabilities& capabilities = device.capabilities;
  VkPhysicalDeviceProperties basics;
  api.GetPhysicalDeviceProperties(handle, &basics);
  capabilities.vulkan = std::min(from_vulkan(basics.apiVersion), driver.version());
  if (capabilities.vulkan < Version{1, 1} || !choose_queue_family(api, device, queue_family)) {
    return std::nullopt;
  }

  device.extensions = enumerate<VkExtensionProperties>([&](auto... out) {
    check(api.EnumerateDeviceExtensionProperties(handle, nullptr, out...), "list a device's extensions");
  });
  const Properties properties(api, device);
  read_properties(properties, device);
  capabilities.features = read_features(api, device, properties);
  if (capabilities.features.cooperative_matrix) read_cooperative_matrices(api, handle, capabilities);
  read_memory(api, device);
  identify(capabilities,
           {.driver = device.driver,
            .has_mixed_sign_dot_product =
                properties.dot_product.integerDotProduct4x8BitPackedMixedSignednessAccelerated == VK_TRUE,
            .has_float8 = offers(device, kFloat8)});
  lower(capabilities, device.driver, driver.configuration().profile);
  device.cache_identity = cache_identity(basics, capabilities);
  return device;
}

}  // namespace pumice::vk::detail
