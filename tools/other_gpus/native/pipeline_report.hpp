// Writes what a driver says about a pipeline through VK_KHR_pipeline_executable_properties.
#pragma once

#include <vulkan/vulkan_core.h>

#include <fstream>
#include <string>
#include <vector>

/// The function `vkNAME`, from a vkGetInstanceProcAddr or a vkGetDeviceProcAddr.
#define FIND(get_address, owner, name) reinterpret_cast<PFN_vk##name>((get_address)(owner, "vk" #name))

constexpr VkPipelineCreateFlags kCaptureFlags = VK_PIPELINE_CREATE_CAPTURE_STATISTICS_BIT_KHR |
                                                VK_PIPELINE_CREATE_CAPTURE_INTERNAL_REPRESENTATIONS_BIT_KHR;

/// Runs Vulkan's two-call idiom.
template <class Item, class Query, class... Arguments>
std::vector<Item> enumerate(const Item& blank, Query query, Arguments... arguments) {
  uint32_t count = 0;
  query(arguments..., &count, nullptr);
  std::vector<Item> items(count, blank);
  query(arguments..., &count, items.data());
  return items;
}

inline std::string value_of(const VkPipelineExecutableStatisticKHR& statistic) {
  switch (statistic.format) {
    case VK_PIPELINE_EXECUTABLE_STATISTIC_FORMAT_BOOL32_KHR: return std::to_string(statistic.value.b32);
    case VK_PIPELINE_EXECUTABLE_STATISTIC_FORMAT_FLOAT64_KHR: return std::to_string(statistic.value.f64);
    default: return std::to_string(statistic.value.i64);
  }
}

/// Writes STEM.statistics, with a name and a value on each line, and the machine code to STEM.asm.
inline void write_report(PFN_vkGetDeviceProcAddr get_address, VkDevice device, VkPipeline pipeline,
                         const std::string& stem) {
  const VkPipelineInfoKHR whole{.sType = VK_STRUCTURE_TYPE_PIPELINE_INFO_KHR, .pipeline = pipeline};
  const auto executables =
      enumerate(VkPipelineExecutablePropertiesKHR{VK_STRUCTURE_TYPE_PIPELINE_EXECUTABLE_PROPERTIES_KHR},
                FIND(get_address, device, GetPipelineExecutablePropertiesKHR), device, &whole);
  if (executables.empty()) return;

  const VkPipelineExecutableInfoKHR first{.sType = VK_STRUCTURE_TYPE_PIPELINE_EXECUTABLE_INFO_KHR,
                                          .pipeline = pipeline};
  std::ofstream statistics(stem + ".statistics");
  statistics << "Subgroup size\t" << executables.front().subgroupSize << '\n';
  for (const auto& statistic :
       enumerate(VkPipelineExecutableStatisticKHR{VK_STRUCTURE_TYPE_PIPELINE_EXECUTABLE_STATISTIC_KHR},
                 FIND(get_address, device, GetPipelineExecutableStatisticsKHR), device, &first)) {
    statistics << statistic.name << '\t' << value_of(statistic) << '\n';
  }

  const auto get_forms = FIND(get_address, device, GetPipelineExecutableInternalRepresentationsKHR);
  const VkPipelineExecutableInternalRepresentationKHR blank{
      VK_STRUCTURE_TYPE_PIPELINE_EXECUTABLE_INTERNAL_REPRESENTATION_KHR};
  auto forms = enumerate(blank, get_forms, device, &first);
  if (forms.empty()) return;
  // Drivers list the forms in the order of compilation, so the last is the machine code.
  std::string assembly(forms.back().dataSize, '\0');
  forms.back().pData = assembly.data();
  auto count = static_cast<uint32_t>(forms.size());
  get_forms(device, &first, &count, forms.data());
  std::ofstream(stem + ".asm") << assembly.c_str();
}
