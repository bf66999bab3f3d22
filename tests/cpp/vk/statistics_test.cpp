// The statistics of pipelines, from drivers that each have their own names and units.
#include "vk/disguise.hpp"
#include "vk/kernels.hpp"
#include "vk/private_api.hpp"

namespace pumice::testing {
namespace {

using Statistics = GpuTest;
using vk::detail::PipelineStatistics;
using vk::detail::statistics_of;
using Figures = std::vector<std::pair<std::string, uint64_t>>;

/// A driver that reports the same figures for every pipeline, in subgroups of 32.
struct ReportingDriver : Disguise {
  ReportingDriver(VkDriverId driver, const Figures& figures)
      : Disguise({.driver = driver, .extensions = {VK_KHR_PIPELINE_EXECUTABLE_PROPERTIES_EXTENSION_NAME}}) {
    CreateComputePipelines.replacement = [this](VkDevice device, VkPipelineCache cache, uint32_t count,
                                                const VkComputePipelineCreateInfo* asked, auto... rest) {
      VkComputePipelineCreateInfo info = *asked;
      flags.push_back(std::exchange(info.flags, 0));
      return CreateComputePipelines.real(device, cache, count, &info, rest...);
    };
    GetPipelineExecutablePropertiesKHR.replacement = [](VkDevice, auto*, uint32_t* count, auto* out) {
      *count = 1;
      if (out != nullptr) out->subgroupSize = 32;
      return VK_SUCCESS;
    };
    GetPipelineExecutableStatisticsKHR.replacement = [figures](VkDevice, auto*, uint32_t* count, auto* out) {
      *count = figures.size();
      for (size_t i = 0; out != nullptr && i < figures.size(); ++i) {
        figures[i].first.copy(out[i].name, VK_MAX_DESCRIPTION_SIZE - 1);
        out[i].format = VK_PIPELINE_EXECUTABLE_STATISTIC_FORMAT_UINT64_KHR;
        out[i].value.u64 = figures[i].second;
      }
      return VK_SUCCESS;
    };
  }

  [[nodiscard]] PipelineStatistics statistics(const vk::Options& options = {}) const {
    return statistics_of(open(options).pipeline({.glsl = kStep}));
  }

  /// Of each pipeline that was built.
  std::vector<VkFlags> flags;
};

TEST_F(Statistics, MeanTheSameOnEveryDriver) {
  const std::nullopt_t none = std::nullopt;
  const std::vector<std::tuple<VkDriverId, Figures, PipelineStatistics>> cases{
      {VK_DRIVER_ID_MESA_RADV,
       {{"SGPRs", 128},
        {"VGPRs", 256},
        {"Spilled SGPRs", 9},
        {"Spilled VGPRs", 8},
        {"Scratch size", 1024},
        {"Subgroups per SIMD", 4},
        {"Instructions", 900},
        {"Pre-Sched VGPRs", 250}},
       {256, 8, 32, 4, 900}},
      {VK_DRIVER_ID_AMD_PROPRIETARY,
       {{"numUsedVgprs", 96}, {"numUsedSgprs", 30}, {"scratchMemUsageInBytes", 0}},
       {96, 0, 0, none, none}},
      {VK_DRIVER_ID_INTEL_OPEN_SOURCE_MESA,
       {{"Instructions", 700},
        {"Spills", 47},
        {"Fills", 60},
        {"Scratch Memory Size", 4096},
        {"Max live registers", 150}},
       {150, 47, 128, none, 700}},
      {VK_DRIVER_ID_INTEL_OPEN_SOURCE_MESA,
       {{"Instruction Count", 700}, {"Spill Count", 0}},
       {none, 0, none, none, 700}},
      {VK_DRIVER_ID_MESA_HONEYKRISP,
       {{"Instructions", 500}, {"GPRs", 255}, {"Scratch", 112}, {"Threads", 384}, {"Spills", 55}},
       {128, 55, 112, 12, 500}},
      {VK_DRIVER_ID_MESA_TURNIP,
       {{"Max Waves Per Core", 2}, {"Instruction Count", 800}, {"Registers used", 40}, {"STP Count", 0}},
       {160, 0, none, 2, 800}},
      {VK_DRIVER_ID_MESA_PANVK,
       {{"Instructions", 600}, {"Threads", 1}, {"Spills", 97}, {"Registers used", 64}},
       {64, 97, none, none, 600}},
      {VK_DRIVER_ID_MESA_V3DV,
       {{"Instruction Count", 400}, {"Thread Count", 2}, {"TMU Spills", 273}},
       {none, 273, none, 2, 400}},
      {VK_DRIVER_ID_NVIDIA_PROPRIETARY,
       {{"Register Count", 255}, {"Local Memory Size", (uint64_t{1} << 36U) + 40}},
       {255, 10, 40, none, none}},
      {VK_DRIVER_ID_MESA_VENUS, {{"Spills", 3}}, {}},
  };
  for (const auto& [driver, figures, expected] : cases)
    EXPECT_EQ(ReportingDriver(driver, figures).statistics(), expected) << "driver " << driver;
}

TEST_F(Statistics, ComeWithAPipelineFromTheDiskCacheWhichIsBuiltOnceAndAlike) {
  const TemporaryFolder folder;
  const ReportingDriver driver(VK_DRIVER_ID_MESA_RADV, {{"VGPRs", 24}});
  EXPECT_EQ(driver.statistics({.cache_folder = folder.path()}).registers, 24);
  const vk::Device warm = driver.open({.cache_folder = folder.path()});
  const vk::Pipeline pipeline = warm.pipeline({.glsl = kStep});
  const int queries = driver.GetPipelineExecutableStatisticsKHR.calls;
  EXPECT_EQ(statistics_of(pipeline).registers, 24);
  EXPECT_EQ(driver.GetPipelineExecutableStatisticsKHR.calls, queries);
  EXPECT_EQ(stat("pipelines_loaded", warm), 1);
  EXPECT_EQ(driver.flags, std::vector<VkFlags>(2, VK_PIPELINE_CREATE_CAPTURE_STATISTICS_BIT_KHR));
  EXPECT_EQ(driver.enabled.size(), 2);
}

TEST_F(Statistics, AreEmptyWithoutTheFeatureOrWhenTheDriverFails) {
  ReportingDriver driver(VK_DRIVER_ID_MESA_RADV, {{"VGPRs", 24}});
  EXPECT_EQ(driver.statistics({.disabled_features = {"pipeline_statistics"}}), PipelineStatistics());
  EXPECT_EQ(driver.flags, std::vector<VkFlags>{0});
  driver.GetPipelineExecutableStatisticsKHR.replacement = [](auto...) { return VK_ERROR_UNKNOWN; };
  EXPECT_EQ(driver.statistics(), PipelineStatistics());
  EXPECT_EQ(statistics_of({}), PipelineStatistics());
}

}  // namespace
}  // namespace pumice::testing
