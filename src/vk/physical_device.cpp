#include "vk/physical_device.hpp"

#include <algorithm>
#include <pumice/value.hpp>

#include "support/fail.hpp"

namespace pumice::vk::detail {
namespace {

/// An extension, and the version of Vulkan that took it in.
struct Extension {
  const char* name;
  Version core_since{UINT32_MAX, 0};
};

constexpr Extension kStorage8{VK_KHR_8BIT_STORAGE_EXTENSION_NAME, {1, 2}};
constexpr Extension kNarrowArithmetic{VK_KHR_SHADER_FLOAT16_INT8_EXTENSION_NAME, {1, 2}};
constexpr Extension kExtendedTypes{VK_KHR_SHADER_SUBGROUP_EXTENDED_TYPES_EXTENSION_NAME, {1, 2}};
constexpr Extension kMemoryModel{VK_KHR_VULKAN_MEMORY_MODEL_EXTENSION_NAME, {1, 2}};
constexpr Extension kFloatControls{VK_KHR_SHADER_FLOAT_CONTROLS_EXTENSION_NAME, {1, 2}};
constexpr Extension kDriverProperties{VK_KHR_DRIVER_PROPERTIES_EXTENSION_NAME, {1, 2}};
constexpr Extension kSizeControl{VK_EXT_SUBGROUP_SIZE_CONTROL_EXTENSION_NAME, {1, 3}};
constexpr Extension kMaintenance4{VK_KHR_MAINTENANCE_4_EXTENSION_NAME, {1, 3}};
constexpr Extension kDotProduct{VK_KHR_SHADER_INTEGER_DOT_PRODUCT_EXTENSION_NAME, {1, 3}};
constexpr Extension kCooperativeMatrix{VK_KHR_COOPERATIVE_MATRIX_EXTENSION_NAME};
constexpr Extension kPushDescriptors{VK_KHR_PUSH_DESCRIPTOR_EXTENSION_NAME};
constexpr Extension kMemoryBudget{VK_EXT_MEMORY_BUDGET_EXTENSION_NAME};
constexpr Extension kNvidiaCores{VK_NV_SHADER_SM_BUILTINS_EXTENSION_NAME};
constexpr Extension kAmdCores{VK_AMD_SHADER_CORE_PROPERTIES_2_EXTENSION_NAME};
constexpr Extension kPortabilitySubset{"VK_KHR_portability_subset"};

bool offers(const PhysicalDevice& device, const Extension& extension) {
  return device.capabilities.vulkan >= extension.core_since ||
         has_extension(device.extensions, extension.name);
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
    visit(&Features::integer_dot_product, dot_product.shaderIntegerDotProduct);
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
};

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

Vendor vendor_of(uint32_t pci_vendor) {
  switch (pci_vendor) {
    case 0x1002: return Vendor::amd;
    case 0x106b: return Vendor::apple;
    case 0x13b5: return Vendor::arm;
    case 0x14e4: return Vendor::broadcom;
    case 0x1010: return Vendor::imagination;
    case 0x8086: return Vendor::intel;
    case 0x10de: return Vendor::nvidia;
    case 0x5143: return Vendor::qualcomm;
    default: return Vendor::other;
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
  capabilities.vendor = vendor_of(core.vendorID);
  capabilities.vendor_id = core.vendorID;
  capabilities.device_id = core.deviceID;
  capabilities.uuid = std::to_array(properties.identity.deviceUUID);
  capabilities.cores = std::max(properties.nvidia.shaderSMCount, properties.amd.activeComputeUnitCount);
  capabilities.subgroup_size = properties.subgroup.subgroupSize;
  capabilities.min_subgroup_size = properties.size_control.minSubgroupSize;
  capabilities.max_subgroup_size = properties.size_control.maxSubgroupSize;
  capabilities.limits = limits_of(properties);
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
  uint64_t mappable_bytes = 0;
  for (const VkMemoryType& type : std::span(memory.memoryTypes, memory.memoryTypeCount)) {
    if ((type.propertyFlags & VK_MEMORY_PROPERTY_DEVICE_LOCAL_BIT) == 0) continue;
    const uint64_t heap_bytes = memory.memoryHeaps[type.heapIndex].size;
    capabilities.memory_bytes = std::max(capabilities.memory_bytes, heap_bytes);
    if ((type.propertyFlags & VK_MEMORY_PROPERTY_HOST_VISIBLE_BIT) != 0) {
      mappable_bytes = std::max(mappable_bytes, heap_bytes);
    }
  }
  capabilities.features.mappable_memory = mappable_bytes == capabilities.memory_bytes;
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
  return text("device {} {} driver {} {} {} Vulkan {} features {}", core.vendorID, core.deviceID,
              core.driverVersion, capabilities.driver, std::span(core.pipelineCacheUUID), capabilities.vulkan,
              join(list_features(capabilities.features) | std::views::values, ","));
}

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
  enable(kPushDescriptors, features.push_descriptors);
  enable(kMemoryBudget, features.memory_budget);
  enable(kPortabilitySubset, offers(device, kPortabilitySubset));
  return names;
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
  lower(capabilities, properties.driver.driverID, driver.configuration().profile);
  device.cache_identity = cache_identity(basics, capabilities);
  return device;
}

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
