// What the runtime makes of the reports of GPUs that the tests cannot run on.
#include <pumice/value.hpp>

#include "vk/disguise.hpp"
#include "vk/glsl.hpp"
#include "vk/kernels.hpp"
#include "vk/private_api.hpp"
#include "vk/reflection.hpp"
#include "vk/selection.hpp"

namespace pumice::testing {
namespace {

using Families = GpuTest;
using vk::Family;

constexpr uint32_t kAmd = 0x1002;
constexpr uint32_t kApple = 0x106b;
constexpr uint32_t kArm = 0x13b5;
constexpr uint32_t kIntel = 0x8086;
constexpr uint32_t kMesa = 0x10005;
constexpr uint32_t kQualcomm = 0x5143;
constexpr std::array<uint32_t, 3> kRdnaSizes{64, 32, 64};

/// AMD's own driver, which gives many chips this one name and offers cooperative matrices on all of them.
Report amd_on_windows(bool is_rdna3, std::vector<std::string> extensions = {}) {
  return {.name = "AMD Radeon(TM) Graphics",
          .vendor_id = kAmd,
          .driver = VK_DRIVER_ID_AMD_PROPRIETARY,
          .subgroup_sizes = kRdnaSizes,
          .has_mixed_sign_dot_product = is_rdna3,
          .has_matrices = true,
          .extensions = std::move(extensions)};
}

const Report kNvidia{.name = "NVIDIA GeForce RTX 4060",
                     .vendor_id = 0x10de,
                     .driver = VK_DRIVER_ID_NVIDIA_PROPRIETARY,
                     .has_matrices = true,
                     .cores = 24,
                     .type = VK_PHYSICAL_DEVICE_TYPE_DISCRETE_GPU,
                     .extensions = {VK_NV_SHADER_SM_BUILTINS_EXTENSION_NAME}};
const Report kMoltenVk{"Apple M2 Pro", kApple, VK_DRIVER_ID_MOLTENVK, {32, 4, 32}, false};
const Report kAsahi{"Apple M1 (G13G B1)", kMesa, VK_DRIVER_ID_MESA_HONEYKRISP};
const Report kTurnip{"Turnip Adreno (TM) 750", kQualcomm, VK_DRIVER_ID_MESA_TURNIP, {128, 64, 128}};
const Report kBattlemage{
    "Intel(R) Arc(TM) B580 Graphics", kIntel, VK_DRIVER_ID_INTEL_PROPRIETARY_WINDOWS, {32, 16, 32}};

vk::Capabilities seen_as(const Report& report, const vk::Options& options = {}) {
  return Disguise(report).capabilities(options);
}

struct SubgroupRequest {
  uint32_t pinned_size = 0;
  bool is_full = false;
  bool operator==(const SubgroupRequest&) const = default;
};

/// What the driver is asked for. It builds the pipeline without that, since the real device has other sizes.
SubgroupRequest request_for(const Report& report, uint32_t size, const vk::Options& options = {}) {
  Disguise disguise(report);
  SubgroupRequest request;
  disguise.CreateComputePipelines.replacement = [&](VkDevice device, VkPipelineCache cache, uint32_t count,
                                                    const VkComputePipelineCreateInfo* asked, auto... rest) {
    VkComputePipelineCreateInfo info = *asked;
    request.is_full = std::exchange(info.stage.flags, 0) != 0;
    if (const void* pinned = std::exchange(info.stage.pNext, nullptr))
      request.pinned_size = static_cast<const VkPipelineShaderStageRequiredSubgroupSizeCreateInfo*>(pinned)
                                ->requiredSubgroupSize;
    return disguise.CreateComputePipelines.real(device, cache, count, &info, rest...);
  };
  (void)disguise.open(options).pipeline({.glsl = kStep, .subgroup_size = size, .full_subgroups = true});
  return request;
}

TEST_F(Families, AndCoreCountsFollowFromTheDriversReports) {
  const std::vector<std::tuple<Report, Family, uint32_t>> cases{
      {kNvidia, Family::nvidia, 24},
      {{"NVIDIA H100 80GB HBM3", 0x10de, VK_DRIVER_ID_NVIDIA_PROPRIETARY}, Family::nvidia_datacenter, 0},
      {{"NVIDIA RTX A1000 Laptop GPU", 0x10de, VK_DRIVER_ID_NVIDIA_PROPRIETARY}, Family::nvidia, 0},
      {{"AMD Radeon Vega 8 Graphics (RADV RAVEN)", kAmd, VK_DRIVER_ID_MESA_RADV, {64, 64, 64}},
       Family::gcn,
       0},
      {{"AMD Radeon RX 5700 (RADV NAVI10)", kAmd, VK_DRIVER_ID_MESA_RADV, kRdnaSizes}, Family::rdna2, 0},
      {amd_on_windows(false), Family::rdna2, 0},
      {amd_on_windows(true), Family::rdna3, 0},
      {amd_on_windows(true, {"VK_EXT_shader_float8"}), Family::rdna4, 0},
      {{"AMD Radeon RX 9070 XT", kAmd, VK_DRIVER_ID_AMD_PROPRIETARY, kRdnaSizes, true, true},
       Family::rdna4,
       0},
      {{"Samsung Xclipse 920", 0x144d, VK_DRIVER_ID_SAMSUNG_PROPRIETARY, kRdnaSizes}, Family::rdna2, 0},
      {{"Intel(R) Iris(R) Xe Graphics (TGL GT2)", kIntel, VK_DRIVER_ID_INTEL_OPEN_SOURCE_MESA, {32, 8, 32}},
       Family::intel_xe,
       6},
      {{"Intel(R) Arc(tm) A770 Graphics (DG2)", kIntel, VK_DRIVER_ID_INTEL_OPEN_SOURCE_MESA, {32, 8, 32}},
       Family::intel_xe,
       32},
      {kBattlemage, Family::intel_xe2, 20},
      {{"Intel(R) Graphics", kIntel, VK_DRIVER_ID_INTEL_PROPRIETARY_WINDOWS, {32, 16, 32}},
       Family::intel_xe2,
       0},
      {kMoltenVk, Family::apple, 16},
      {kAsahi, Family::apple, 8},
      {{"Apple M4 Max", kApple, VK_DRIVER_ID_MESA_KOSMICKRISP}, Family::apple, 32},
      {kTurnip, Family::adreno, 6},
      {{"Qualcomm(R) Adreno(TM) X1-85 GPU", 0x4d4f4351, VK_DRIVER_ID_QUALCOMM_PROPRIETARY},
       Family::adreno,
       6},
      {{"Mali-G610 MC4", kArm, VK_DRIVER_ID_MESA_PANVK}, Family::mali, 4},
      {{.name = "Mali-G715",
        .vendor_id = kArm,
        .cores = 7,
        .extensions = {VK_ARM_SHADER_CORE_BUILTINS_EXTENSION_NAME}},
       Family::mali,
       7},
      {{"V3D 7.1.7.0", 0x14e4, VK_DRIVER_ID_MESA_V3DV}, Family::v3d, 0},
      {{"PowerVR BXM-8-256", 0x1010, VK_DRIVER_ID_IMAGINATION_PROPRIETARY}, Family::other, 0},
      {{.name = "SwiftShader Device", .vendor_id = 0x1ae0, .type = VK_PHYSICAL_DEVICE_TYPE_CPU},
       Family::software,
       0},
  };
  for (const auto& [report, family, cores] : cases) {
    const vk::Capabilities seen = seen_as(report);
    EXPECT_EQ(to_string(seen.family), to_string(family)) << report.name;
    EXPECT_EQ(seen.cores, cores) << report.name;
  }
}

TEST_F(Families, AsahiIsRatedAsAppleAndAnEstimatedCoreCountDoesNotLengthenSubmissions) {
  EXPECT_EQ(seen_as(kAsahi).vendor, vk::Vendor::apple);
  EXPECT_EQ(seen_as(kAsahi).limits.submission_cost, seen_as(kMoltenVk).limits.submission_cost);
  EXPECT_EQ(seen_as(kTurnip).limits.submission_cost, seen_as({"Adreno", kQualcomm}).limits.submission_cost);
}

TEST_F(Families, TheSettingOverridesTheFamilyAndKeysWhatIsSharedOrCached) {
  const vk::Device& own = device();
  const ScopedVariable family("PUMICE_FAMILY", "v3d");
  const vk::Device other = vk::Device::shared();
  EXPECT_EQ(other.capabilities().family, Family::v3d);
  EXPECT_NE(vk::detail::cache_identity_of(other), vk::detail::cache_identity_of(own));
  EXPECT_EQ(seen_as(kNvidia, {.profile = "amd"}).family, Family::v3d);
  EXPECT_FALSE(seen_as(amd_on_windows(false)).features.cooperative_matrix) << "quirks go by the real family";

  const ScopedVariable misspelt("PUMICE_FAMILY", "rdna");
  EXPECT_FAILS(ArgumentError, "gcn, rdna2, rdna3, rdna4, intel-xe", vk::Device::shared());
}

TEST_F(Families, TheUnknownProfileHidesOnlyWhatIdentifiesTheGpu) {
  vk::Capabilities real = seen_as(kNvidia);
  const vk::Capabilities hidden = seen_as(kNvidia, {.profile = "unknown"});
  EXPECT_EQ(hidden.vendor, vk::Vendor::other);
  EXPECT_EQ(hidden.family, Family::other);
  EXPECT_EQ(hidden.cores, 0);
  EXPECT_TRUE(std::exchange(real.features.lane_layout, false));
  EXPECT_EQ(vk::list_features(hidden.features), vk::list_features(real.features));
  EXPECT_EQ(hidden.cooperative_matrices, real.cooperative_matrices);
  EXPECT_EQ(hidden.limits.shared_bytes, real.limits.shared_bytes);
  EXPECT_EQ(hidden.limits.submission_cost, real.limits.submission_cost);
  EXPECT_FAILS(ArgumentError, "no device to compile for", vk::detail::capabilities_of_profile("unknown"));
}

TEST_F(Families, OnlyNvidiasMatricesHaveItsLaneLayout) {
  EXPECT_FALSE(seen_as(amd_on_windows(true)).features.lane_layout);
  EXPECT_FALSE(seen_as(kNvidia, {.disabled_features = {"cooperative_matrix"}}).features.lane_layout);
  const vk::Features switched_off = seen_as(kNvidia, {.disabled_features = {"lane_layout"}}).features;
  EXPECT_TRUE(switched_off.cooperative_matrix && !switched_off.lane_layout);
}

TEST_F(Families, AnAdoptedDeviceNeedNotNameWhatThereIsNothingToEnableFor) {
  const vk::Device application = open({});
  if (!application.capabilities().features.cooperative_matrix)
    GTEST_SKIP() << "it has no cooperative matrices";
  const Disguise disguise(kNvidia);
  vk::Handles handles = application.handles();
  handles.loader = disguise.options().loader;
  const auto adopted = [&](const vk::Features& enabled, const std::vector<std::string>& disabled = {}) {
    return vk::Device::adopt(handles, enabled, {.profile = "", .disabled_features = disabled})
        .capabilities()
        .features;
  };
  const vk::Features enabled{.storage_16bit = true,
                             .float16 = true,
                             .subgroup_size_control = true,
                             .memory_model = true,
                             .cooperative_matrix = true};
  EXPECT_TRUE(adopted(enabled).lane_layout && adopted(enabled).full_subgroups);
  EXPECT_FALSE(adopted(enabled, {"lane_layout"}).lane_layout);
  EXPECT_FALSE(adopted({}).lane_layout || adopted({}).full_subgroups);
}

TEST_F(Families, AmdsEmulatedMatricesAreNeitherOfferedNorRanked) {
  EXPECT_TRUE(seen_as(amd_on_windows(true)).features.cooperative_matrix);
  const vk::Capabilities emulating = seen_as(amd_on_windows(false));
  EXPECT_TRUE(!emulating.features.cooperative_matrix && emulating.cooperative_matrices.empty());
  EXPECT_EQ(emulating.quirks.size(), 1);
  const std::vector both{
      seen_as({"AMD Radeon 680M (RADV REMBRANDT)", kAmd, VK_DRIVER_ID_MESA_RADV, kRdnaSizes}), emulating};
  EXPECT_EQ(vk::detail::select_device(both, ""), 0);
}

TEST_F(Families, PipelinesGetFullSubgroupsWhereverThatIsSound) {
  EXPECT_EQ(request_for(kBattlemage, 16), (SubgroupRequest{16, true}));
  EXPECT_EQ(request_for({"RDNA", kAmd, VK_DRIVER_ID_MESA_RADV, kRdnaSizes}, 32), (SubgroupRequest{32, true}));
  EXPECT_EQ(request_for({"RDNA", kAmd, VK_DRIVER_ID_MESA_RADV, kRdnaSizes}, 64), (SubgroupRequest{64, true}));

  EXPECT_EQ(request_for(kMoltenVk, 32), SubgroupRequest()) << "MoltenVK takes no size";
  EXPECT_FAILS(UnsupportedError, "from 32 to 32", request_for(kMoltenVk, 16));
  EXPECT_FALSE(
      seen_as({"Intel Iris", kIntel, VK_DRIVER_ID_MOLTENVK, {32, 8, 32}, false}).features.full_subgroups);

  EXPECT_EQ(request_for(kTurnip, 0), (SubgroupRequest{64, true})) << "Turnip's default of 128 is avoided";
  EXPECT_FAILS(UnsupportedError, "from 64 to 64", request_for(kTurnip, 128));

  EXPECT_FAILS(UnsupportedError, "full_subgroups is off",
               request_for(kAsahi, 32, {.disabled_features = {"full_subgroups"}}));
}

TEST_F(Families, MoltenVkHasNoTimestamps) {
  EXPECT_TRUE(seen_as(kAsahi).timestamps);
  EXPECT_FALSE(seen_as(kMoltenVk).timestamps);
}

TEST_F(Families, Float16DotProductsAreEnabledAndAccepted) {
  std::vector<uint32_t> spirv = vk::detail::compile_glsl(kStep, {1, 3}, "");
  // OpCapability DotProductFloat16AccFloat32VALVE, after the header.
  spirv.insert(spirv.begin() + 5, {0x20011, 6912});
  const auto check = [&](const vk::Device& gpu) {
    check_fits(vk::detail::reflect(spirv, "dot"), gpu.capabilities(), "dot");
  };

  const Disguise disguise({.name = "RDNA2", .extensions = {kFloatDotProductExtension}});
  EXPECT_FAILS(UnsupportedError, "feature float16_dot_product",
               check(disguise.open({.disabled_features = {"float16_dot_product"}})));
  EXPECT_FAILS(UnsupportedError, "feature float16_dot_product",
               check(disguise.open({.disabled_features = {"float16"}})));
  EXPECT_TRUE(disguise.enabled.empty());
  EXPECT_NO_THROW(check(disguise.open()));
  EXPECT_EQ(disguise.enabled, std::vector<std::string>{kFloatDotProductExtension});
}

}  // namespace
}  // namespace pumice::testing
