// A Vulkan layer that writes each compute pipeline to the folder PUMICE_CAPTURE_DIR:
//
//   ID.spv                  its SPIR-V
//   ID.recipe               what else replay.cpp needs to build it again
//   ID.statistics, ID.asm   what the driver made of it
//   timed                   the ID of each dispatch whose timestamps were read, as `pumice profile` lists
//   them
//
// It answers timestamp queries itself, since a shim never does.
#include <vulkan/vk_layer.h>

#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <map>
#include <mutex>
#include <span>
#include <sstream>
#include <string_view>

#include "pipeline_report.hpp"

namespace {

// A process has one driver, so these serve all its instances and devices.
PFN_vkGetInstanceProcAddr next_instance_function;
PFN_vkGetDeviceProcAddr next_device_function;
PFN_vkCmdBindPipeline next_bind_pipeline;
VkInstance last_instance;

std::mutex mutex;
std::map<VkShaderModule, std::string> spirv_of_module;
std::map<VkDescriptorSetLayout, std::string> recipe_of_set;
std::map<VkPipelineLayout, std::string> recipe_of_layout;
std::map<VkPipeline, std::string> id_of_pipeline;
std::map<VkCommandBuffer, std::string> bound_id;
std::map<std::pair<VkQueryPool, uint32_t>, std::string> id_at_timestamp;

#define NEXT(name) FIND(next_device_function, device, name)

std::string path_of(const std::string& name) { return std::getenv("PUMICE_CAPTURE_DIR") + ("/" + name); }

template <class Part>
Part* find_in_chain(const void* chain, VkStructureType type) {
  const auto* part = static_cast<const VkBaseInStructure*>(chain);
  while (part != nullptr && part->sType != type) part = part->pNext;
  return reinterpret_cast<Part*>(const_cast<VkBaseInStructure*>(part));
}

/// Removes this layer's link from the loader's list, as the loader expects of each layer.
template <class LoaderInfo>
auto take_link(const void* chain, VkStructureType type) {
  auto* info = find_in_chain<LoaderInfo>(chain, type);
  while (info->function != VK_LAYER_LINK_INFO) info = find_in_chain<LoaderInfo>(info->pNext, type);
  const auto link = *info->u.pLayerInfo;
  info->u.pLayerInfo = link.pNext;
  return link;
}

VkResult create_instance(const VkInstanceCreateInfo* info, const VkAllocationCallbacks* allocator,
                         VkInstance* instance) {
  next_instance_function =
      take_link<VkLayerInstanceCreateInfo>(info->pNext, VK_STRUCTURE_TYPE_LOADER_INSTANCE_CREATE_INFO)
          .pfnNextGetInstanceProcAddr;
  const VkResult result = FIND(next_instance_function, nullptr, CreateInstance)(info, allocator, instance);
  last_instance = *instance;
  return result;
}

VkResult create_device(VkPhysicalDevice physical, const VkDeviceCreateInfo* info,
                       const VkAllocationCallbacks* allocator, VkDevice* device) {
  next_device_function =
      take_link<VkLayerDeviceCreateInfo>(info->pNext, VK_STRUCTURE_TYPE_LOADER_DEVICE_CREATE_INFO)
          .pfnNextGetDeviceProcAddr;
  VkDeviceCreateInfo changed = *info;
  std::vector<const char*> extensions(info->ppEnabledExtensionNames,
                                      info->ppEnabledExtensionNames + info->enabledExtensionCount);
  const VkPhysicalDevicePipelineExecutablePropertiesFeaturesKHR feature{
      .sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_PIPELINE_EXECUTABLE_PROPERTIES_FEATURES_KHR,
      .pNext = const_cast<void*>(info->pNext),
      .pipelineExecutableInfo = VK_TRUE};
  constexpr std::string_view kExtension = VK_KHR_PIPELINE_EXECUTABLE_PROPERTIES_EXTENSION_NAME;
  if (std::ranges::count(extensions, kExtension) == 0) {
    extensions.push_back(kExtension.data());
    changed.pNext = &feature;
    changed.enabledExtensionCount = extensions.size();
    changed.ppEnabledExtensionNames = extensions.data();
  }
  const VkResult result =
      FIND(next_instance_function, last_instance, CreateDevice)(physical, &changed, allocator, device);
  if (result == VK_SUCCESS) next_bind_pipeline = FIND(next_device_function, *device, CmdBindPipeline);
  return result;
}

VkResult create_module(VkDevice device, const VkShaderModuleCreateInfo* info,
                       const VkAllocationCallbacks* allocator, VkShaderModule* module) {
  const VkResult result = NEXT(CreateShaderModule)(device, info, allocator, module);
  const std::scoped_lock lock(mutex);
  spirv_of_module[*module].assign(reinterpret_cast<const char*>(info->pCode), info->codeSize);
  return result;
}

VkResult create_set_layout(VkDevice device, const VkDescriptorSetLayoutCreateInfo* info,
                           const VkAllocationCallbacks* allocator, VkDescriptorSetLayout* layout) {
  const VkResult result = NEXT(CreateDescriptorSetLayout)(device, info, allocator, layout);
  std::string recipe = std::to_string(info->flags) + " " + std::to_string(info->bindingCount);
  for (const auto& binding : std::span(info->pBindings, info->bindingCount))
    recipe += " " + std::to_string(binding.descriptorType);
  const std::scoped_lock lock(mutex);
  recipe_of_set[*layout] = recipe;
  return result;
}

VkResult create_layout(VkDevice device, const VkPipelineLayoutCreateInfo* info,
                       const VkAllocationCallbacks* allocator, VkPipelineLayout* layout) {
  const VkResult result = NEXT(CreatePipelineLayout)(device, info, allocator, layout);
  const uint32_t push_bytes = info->pushConstantRangeCount > 0 ? info->pPushConstantRanges->size : 0;
  const std::scoped_lock lock(mutex);
  recipe_of_layout[*layout] = (info->setLayoutCount > 0 ? recipe_of_set[*info->pSetLayouts] : "0 0") + " " +
                              std::to_string(push_bytes);
  return result;
}

/// One line of numbers, in the order in which replay.cpp reads them.
std::string recipe_of(const VkComputePipelineCreateInfo& info) {
  const auto* pinned = find_in_chain<VkPipelineShaderStageRequiredSubgroupSizeCreateInfo>(
      info.stage.pNext, VK_STRUCTURE_TYPE_PIPELINE_SHADER_STAGE_REQUIRED_SUBGROUP_SIZE_CREATE_INFO);
  std::string recipe = recipe_of_layout[info.layout];
  const auto add = [&](size_t number) { recipe += " " + std::to_string(number); };
  add(info.flags);
  add(info.stage.flags);
  add(pinned != nullptr ? pinned->requiredSubgroupSize : 0);
  if (const VkSpecializationInfo* constants = info.stage.pSpecializationInfo) {
    for (const auto& entry : std::span(constants->pMapEntries, constants->mapEntryCount)) {
      uint32_t value = 0;
      std::memcpy(&value, static_cast<const char*>(constants->pData) + entry.offset, sizeof value);
      add(entry.constantID);
      add(value);
    }
  }
  return recipe;
}

/// Returns the pipeline's ID.
std::string write_source(const VkComputePipelineCreateInfo& info) {
  const std::scoped_lock lock(mutex);
  const std::string& spirv = spirv_of_module[info.stage.module];
  const std::string recipe = recipe_of(info);
  std::string id = (std::ostringstream() << std::hex << std::hash<std::string>()(spirv + recipe)).str();
  std::ofstream(path_of(id + ".spv")) << spirv;
  std::ofstream(path_of(id + ".recipe")) << recipe << '\n';
  return id;
}

VkResult create_pipelines(VkDevice device, VkPipelineCache /*cache*/, uint32_t count,
                          const VkComputePipelineCreateInfo* infos, const VkAllocationCallbacks* allocator,
                          VkPipeline* pipelines) {
  for (uint32_t index = 0; index < count; ++index) {
    VkComputePipelineCreateInfo info = infos[index];
    const std::string id = write_source(info);
    info.flags |= kCaptureFlags;
    // Where this part is present, the driver ignores `info.flags`.
    if (auto* wide = find_in_chain<VkPipelineCreateFlags2CreateInfo>(
            info.pNext, VK_STRUCTURE_TYPE_PIPELINE_CREATE_FLAGS_2_CREATE_INFO))
      wide->flags |= kCaptureFlags;
    const VkResult result =
        NEXT(CreateComputePipelines)(device, nullptr, 1, &info, allocator, &pipelines[index]);
    if (result != VK_SUCCESS) return result;
    const std::scoped_lock lock(mutex);
    write_report(next_device_function, device, pipelines[index], path_of(id));
    id_of_pipeline[pipelines[index]] = id;
  }
  return VK_SUCCESS;
}

void bind_pipeline(VkCommandBuffer commands, VkPipelineBindPoint point, VkPipeline pipeline) {
  next_bind_pipeline(commands, point, pipeline);
  const std::scoped_lock lock(mutex);
  bound_id[commands] = id_of_pipeline[pipeline];
}

void write_timestamp(VkCommandBuffer commands, VkPipelineStageFlagBits /*stage*/, VkQueryPool pool,
                     uint32_t query) {
  const std::scoped_lock lock(mutex);
  id_at_timestamp[{pool, query}] = bound_id[commands];
}

VkResult read_timestamps(VkDevice /*device*/, VkQueryPool pool, uint32_t first, uint32_t count,
                         size_t /*size*/, void* results, VkDeviceSize stride, VkQueryResultFlags /*flags*/) {
  const std::scoped_lock lock(mutex);
  static uint64_t clock = 0;
  std::ofstream timed(path_of("timed"), std::ios::app);
  for (uint32_t query = first; query < first + count; ++query) {
    clock += 1000;
    std::memcpy(static_cast<char*>(results) + ((query - first) * stride), &clock, sizeof clock);
    // Pumice writes an even query before each dispatch and an odd one after it.
    if (query % 2 == 1) timed << id_at_timestamp[{pool, query}] << '\n';
  }
  return VK_SUCCESS;
}

template <class Function>
PFN_vkVoidFunction untyped(Function* function) {
  return reinterpret_cast<PFN_vkVoidFunction>(function);
}

}  // namespace

extern "C" PFN_vkVoidFunction capture_device_function(VkDevice device, const char* function) {
  const std::string_view name = function;
  if (name == "vkGetDeviceProcAddr") return untyped(capture_device_function);
  if (name == "vkCreateShaderModule") return untyped(create_module);
  if (name == "vkCreateDescriptorSetLayout") return untyped(create_set_layout);
  if (name == "vkCreatePipelineLayout") return untyped(create_layout);
  if (name == "vkCreateComputePipelines") return untyped(create_pipelines);
  if (name == "vkCmdBindPipeline") return untyped(bind_pipeline);
  if (name == "vkCmdWriteTimestamp") return untyped(write_timestamp);
  if (name == "vkGetQueryPoolResults") return untyped(read_timestamps);
  return next_device_function(device, function);
}

extern "C" PFN_vkVoidFunction capture_instance_function(VkInstance instance, const char* function) {
  const std::string_view name = function;
  if (name == "vkGetInstanceProcAddr") return untyped(capture_instance_function);
  if (name == "vkCreateInstance") return untyped(create_instance);
  if (name == "vkCreateDevice") return untyped(create_device);
  return next_instance_function != nullptr ? next_instance_function(instance, function) : nullptr;
}
