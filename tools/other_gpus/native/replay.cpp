// replay STEM...
//
// Builds each pipeline that capture_layer.cpp wrote as STEM.spv and STEM.recipe on the first device, and
// writes the driver's report beside them.
#include <iterator>
#include <span>

#include "first_device.hpp"

#define CALL(name) FIND(get_address, device, name)

namespace {

PFN_vkGetDeviceProcAddr get_address;

/// No other feature is enabled, since Mesa's compilers go by the SPIR-V alone.
VkDevice open_device(const FirstDevice& first) {
  const VkPhysicalDevicePipelineExecutablePropertiesFeaturesKHR feature{
      .sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_PIPELINE_EXECUTABLE_PROPERTIES_FEATURES_KHR,
      .pipelineExecutableInfo = VK_TRUE};
  const char* extension = VK_KHR_PIPELINE_EXECUTABLE_PROPERTIES_EXTENSION_NAME;
  const float priority = 1;
  const VkDeviceQueueCreateInfo queue{
      .sType = VK_STRUCTURE_TYPE_DEVICE_QUEUE_CREATE_INFO, .queueCount = 1, .pQueuePriorities = &priority};
  const VkDeviceCreateInfo info{.sType = VK_STRUCTURE_TYPE_DEVICE_CREATE_INFO,
                                .pNext = &feature,
                                .queueCreateInfoCount = 1,
                                .pQueueCreateInfos = &queue,
                                .enabledExtensionCount = 1,
                                .ppEnabledExtensionNames = &extension};
  VkDevice device = nullptr;
  FIND(first.get_address, first.instance, CreateDevice)(first.physical, &info, nullptr, &device);
  require(device != nullptr, "open the device");
  return device;
}

uint32_t next_number(std::istream& recipe) {
  uint32_t number = 0;
  require(static_cast<bool>(recipe >> number), "read a recipe");
  return number;
}

VkPipelineLayout read_layout(VkDevice device, std::istream& recipe) {
  const uint32_t flags = next_number(recipe);
  const uint32_t count = next_number(recipe);
  std::vector<VkDescriptorSetLayoutBinding> bindings;
  for (uint32_t index = 0; index < count; ++index)
    bindings.push_back(
        {index, static_cast<VkDescriptorType>(next_number(recipe)), 1, VK_SHADER_STAGE_COMPUTE_BIT});
  const VkDescriptorSetLayoutCreateInfo set_info{.sType = VK_STRUCTURE_TYPE_DESCRIPTOR_SET_LAYOUT_CREATE_INFO,
                                                 .flags = flags,
                                                 .bindingCount = count,
                                                 .pBindings = bindings.data()};
  VkDescriptorSetLayout set = nullptr;
  CALL(CreateDescriptorSetLayout)(device, &set_info, nullptr, &set);
  const VkPushConstantRange push{.stageFlags = VK_SHADER_STAGE_COMPUTE_BIT, .size = next_number(recipe)};
  const VkPipelineLayoutCreateInfo info{.sType = VK_STRUCTURE_TYPE_PIPELINE_LAYOUT_CREATE_INFO,
                                        .setLayoutCount = 1,
                                        .pSetLayouts = &set,
                                        .pushConstantRangeCount = push.size > 0 ? 1U : 0U,
                                        .pPushConstantRanges = &push};
  VkPipelineLayout layout = nullptr;
  CALL(CreatePipelineLayout)(device, &info, nullptr, &layout);
  return layout;
}

VkShaderModule read_module(VkDevice device, const std::string& path) {
  std::ifstream file(path);
  const std::vector<char> spirv(std::istreambuf_iterator<char>(file), {});
  const VkShaderModuleCreateInfo info{.sType = VK_STRUCTURE_TYPE_SHADER_MODULE_CREATE_INFO,
                                      .codeSize = spirv.size(),
                                      .pCode = reinterpret_cast<const uint32_t*>(spirv.data())};
  VkShaderModule module = nullptr;
  CALL(CreateShaderModule)(device, &info, nullptr, &module);
  return module;
}

void replay(VkDevice device, const std::string& stem) {
  std::ifstream recipe(stem + ".recipe");
  VkPipelineLayout layout = read_layout(device, recipe);
  const uint32_t pipeline_flags = next_number(recipe);
  const uint32_t stage_flags = next_number(recipe);
  const VkPipelineShaderStageRequiredSubgroupSizeCreateInfo pinned{
      .sType = VK_STRUCTURE_TYPE_PIPELINE_SHADER_STAGE_REQUIRED_SUBGROUP_SIZE_CREATE_INFO,
      .requiredSubgroupSize = next_number(recipe)};
  std::vector<VkSpecializationMapEntry> entries;
  std::vector<uint32_t> values;
  for (uint32_t id = 0; recipe >> id;) {
    entries.push_back({id, static_cast<uint32_t>(values.size() * sizeof(uint32_t)), sizeof(uint32_t)});
    values.push_back(next_number(recipe));
  }
  const VkSpecializationInfo constants{static_cast<uint32_t>(entries.size()), entries.data(),
                                       values.size() * sizeof(uint32_t), values.data()};
  const VkComputePipelineCreateInfo info{
      .sType = VK_STRUCTURE_TYPE_COMPUTE_PIPELINE_CREATE_INFO,
      .flags = pipeline_flags | kCaptureFlags,
      .stage = {.sType = VK_STRUCTURE_TYPE_PIPELINE_SHADER_STAGE_CREATE_INFO,
                .pNext = pinned.requiredSubgroupSize != 0 ? &pinned : nullptr,
                .flags = stage_flags,
                .stage = VK_SHADER_STAGE_COMPUTE_BIT,
                .module = read_module(device, stem + ".spv"),
                .pName = "main",
                .pSpecializationInfo = &constants},
      .layout = layout};
  VkPipeline pipeline = nullptr;
  require(CALL(CreateComputePipelines)(device, nullptr, 1, &info, nullptr, &pipeline) == VK_SUCCESS,
          "build " + stem);
  write_report(get_address, device, pipeline, stem);
  CALL(DestroyPipeline)(device, pipeline, nullptr);
}

}  // namespace

int main(int argc, char** argv) {
  const FirstDevice first;
  get_address = FIND(first.get_address, first.instance, GetDeviceProcAddr);
  VkDevice device = open_device(first);
  for (const char* stem : std::span(argv + 1, argc - 1)) replay(device, stem);
}
