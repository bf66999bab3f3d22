#include "vk/pipeline_statistics.hpp"

#include <algorithm>

namespace pumice::vk::detail {
namespace {

/// What a driver counts in, where that differs from `PipelineStatistics`.
enum class Unit : uint8_t { same, half_registers, vec4_registers, bytes_per_subgroup, invocations };

struct Source {
  VkDriverId driver;
  std::string_view name;
  std::optional<int64_t> PipelineStatistics::* field;
  Unit unit = Unit::same;
};

constexpr auto kSources = [] {
  constexpr auto kRegisters = &PipelineStatistics::registers;
  constexpr auto kSpills = &PipelineStatistics::spills;
  constexpr auto kScratch = &PipelineStatistics::scratch_bytes;
  constexpr auto kOccupancy = &PipelineStatistics::subgroups_per_simd;
  constexpr auto kInstructions = &PipelineStatistics::instructions;
  constexpr VkDriverId kAnv = VK_DRIVER_ID_INTEL_OPEN_SOURCE_MESA;
  return std::to_array<Source>({
      // Spilled SGPRs are left out, since they go to the lanes of a VGPR and not to memory.
      {VK_DRIVER_ID_MESA_RADV, "VGPRs", kRegisters},
      {VK_DRIVER_ID_MESA_RADV, "Spilled VGPRs", kSpills},
      {VK_DRIVER_ID_MESA_RADV, "Scratch size", kScratch, Unit::bytes_per_subgroup},
      {VK_DRIVER_ID_MESA_RADV, "Subgroups per SIMD", kOccupancy},
      {VK_DRIVER_ID_MESA_RADV, "Instructions", kInstructions},

      {VK_DRIVER_ID_AMD_PROPRIETARY, "numUsedVgprs", kRegisters},
      {VK_DRIVER_ID_AMD_PROPRIETARY, "scratchMemUsageInBytes", kScratch},
      {VK_DRIVER_ID_AMD_OPEN_SOURCE, "numUsedVgprs", kRegisters},
      {VK_DRIVER_ID_AMD_OPEN_SOURCE, "scratchMemUsageInBytes", kScratch},

      // Mesa renamed two of ANV's statistics, so both spellings are here.
      {kAnv, "Max live registers", kRegisters},
      {kAnv, "Spills", kSpills},
      {kAnv, "Spill Count", kSpills},
      {kAnv, "Scratch Memory Size", kScratch, Unit::bytes_per_subgroup},
      {kAnv, "Instructions", kInstructions},
      {kAnv, "Instruction Count", kInstructions},
      {VK_DRIVER_ID_INTEL_PROPRIETARY_WINDOWS, "Scratch Memory Size", kScratch, Unit::bytes_per_subgroup},
      {VK_DRIVER_ID_INTEL_PROPRIETARY_WINDOWS, "Instruction Count", kInstructions},

      {VK_DRIVER_ID_MESA_HONEYKRISP, "GPRs", kRegisters, Unit::half_registers},
      {VK_DRIVER_ID_MESA_HONEYKRISP, "Spills", kSpills},
      {VK_DRIVER_ID_MESA_HONEYKRISP, "Scratch", kScratch},
      {VK_DRIVER_ID_MESA_HONEYKRISP, "Threads", kOccupancy, Unit::invocations},
      {VK_DRIVER_ID_MESA_HONEYKRISP, "Instructions", kInstructions},

      // STP is the instruction that stores to private memory.
      {VK_DRIVER_ID_MESA_TURNIP, "Registers used", kRegisters, Unit::vec4_registers},
      {VK_DRIVER_ID_MESA_TURNIP, "STP Count", kSpills},
      {VK_DRIVER_ID_MESA_TURNIP, "Max Waves Per Core", kOccupancy},
      {VK_DRIVER_ID_MESA_TURNIP, "Instruction Count", kInstructions},

      // PanVK's "Threads" is left out: it is 1 or 2, for half or full occupancy, and not a count.
      {VK_DRIVER_ID_MESA_PANVK, "Registers used", kRegisters},
      {VK_DRIVER_ID_MESA_PANVK, "Spills", kSpills},
      {VK_DRIVER_ID_MESA_PANVK, "Instructions", kInstructions},

      {VK_DRIVER_ID_MESA_V3DV, "TMU Spills", kSpills},
      {VK_DRIVER_ID_MESA_V3DV, "Spill Size", kScratch, Unit::bytes_per_subgroup},
      {VK_DRIVER_ID_MESA_V3DV, "Thread Count", kOccupancy},
      {VK_DRIVER_ID_MESA_V3DV, "Instruction Count", kInstructions},

      {VK_DRIVER_ID_NVIDIA_PROPRIETARY, "Register Count", kRegisters},
      {VK_DRIVER_ID_NVIDIA_PROPRIETARY, "Local Memory Size", kScratch},
  });
}();

/// Every figure that we read is a count that fits 32 bits. NVIDIA's driver sets higher bits that are no part
/// of the value in "Local Memory Size".
std::optional<int64_t> count_in(const VkPipelineExecutableStatisticKHR& statistic) {
  switch (statistic.format) {
    case VK_PIPELINE_EXECUTABLE_STATISTIC_FORMAT_INT64_KHR: return static_cast<uint32_t>(statistic.value.i64);
    case VK_PIPELINE_EXECUTABLE_STATISTIC_FORMAT_UINT64_KHR:
      return static_cast<uint32_t>(statistic.value.u64);
    default: return std::nullopt;
  }
}

int64_t converted(int64_t count, Unit unit, int64_t subgroup_size) {
  switch (unit) {
    case Unit::half_registers: return (count + 1) / 2;
    case Unit::vec4_registers: return count * 4;
    case Unit::bytes_per_subgroup:
    case Unit::invocations: return (count + subgroup_size - 1) / subgroup_size;
    case Unit::same: break;
  }
  return count;
}

}  // namespace

PipelineStatistics read_statistics(const DeviceApi& api, VkDriverId driver, VkPipeline pipeline) {
  const VkPipelineInfoKHR whole{.sType = VK_STRUCTURE_TYPE_PIPELINE_INFO_KHR, .pipeline = pipeline};
  // A compute pipeline has one executable.
  VkPipelineExecutablePropertiesKHR executable{VK_STRUCTURE_TYPE_PIPELINE_EXECUTABLE_PROPERTIES_KHR};
  uint32_t executables = 1;
  if (api.GetPipelineExecutablePropertiesKHR(api.device, &whole, &executables, &executable) < 0 ||
      executables == 0)
    return {};

  const VkPipelineExecutableInfoKHR first{.sType = VK_STRUCTURE_TYPE_PIPELINE_EXECUTABLE_INFO_KHR,
                                          .pipeline = pipeline};
  const auto query = [&](uint32_t* count, VkPipelineExecutableStatisticKHR* out) {
    if (api.GetPipelineExecutableStatisticsKHR(api.device, &first, count, out) < 0) *count = 0;
  };
  const VkPipelineExecutableStatisticKHR blank{.sType = VK_STRUCTURE_TYPE_PIPELINE_EXECUTABLE_STATISTIC_KHR,
                                               .format = VK_PIPELINE_EXECUTABLE_STATISTIC_FORMAT_BOOL32_KHR};
  PipelineStatistics statistics;
  for (const VkPipelineExecutableStatisticKHR& reported : enumerate(query, blank)) {
    const std::optional<int64_t> count = count_in(reported);
    for (const Source& source : kSources) {
      if (count && source.driver == driver && source.name == reported.name)
        statistics.*source.field = converted(*count, source.unit, std::max(executable.subgroupSize, 1U));
    }
  }
  // Where a driver does not count spills, each word of scratch memory is taken for one.
  if (!statistics.spills && statistics.scratch_bytes) statistics.spills = (*statistics.scratch_bytes + 3) / 4;
  return statistics;
}

}  // namespace pumice::vk::detail
