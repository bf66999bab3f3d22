// Real drivers' reports, as `pumice devices --json` recorded them: how they are read, and the profiles for
// them.
#include <gtest/gtest.h>

#include <fstream>
#include <nlohmann/json.hpp>

#include "device_list.hpp"
#include "test_support.hpp"
#include "vk/private_api.hpp"

namespace pumice::testing {
namespace {

using cli::Json;

const std::filesystem::path kData = PUMICE_TEST_DATA;

vk::Capabilities recorded(const std::string& gpu) {
  return cli::read_listed_device(kData / "devices" / (gpu + ".json"), "");
}

vk::Capabilities read_back(const Json& listed) {
  const TemporaryFolder folder;
  const std::string path = folder.path() + "/devices.json";
  std::ofstream(path) << listed;
  return cli::read_listed_device(path, "");
}

/// Without what release 0.1.0 did not know.
Json as_first_release(const vk::Capabilities& device) {
  Json listed = cli::device_json(device, 0, true);
  for (const char* key : {"family", "timestamps", "cooperative_matrices"}) listed.erase(key);
  for (const char* feature : {"round_to_even_float32", "full_subgroups", "float16_dot_product", "lane_layout",
                              "pipeline_statistics", "cooperative_matrix_bfloat16"})
    listed["features"].erase(feature);
  return listed;
}

TEST(DeviceLists, OneThatTheFirstReleaseWroteIsReadWhole) {
  const vk::Capabilities device = cli::read_listed_device(kData / "devices-0.1.0.json", "");
  EXPECT_EQ(device.family, vk::Family::nvidia_datacenter);
  EXPECT_EQ(device.cores, 132);
  EXPECT_EQ(device.cooperative_matrices.size(), 4);
  EXPECT_EQ(device.limits.submission_cost, 1.32e12);
  for (const auto& [name, is_on] : vk::list_features(device.features))
    EXPECT_EQ(is_on, name != "unified_memory" && name != "float16_dot_product" &&
                         name != "cooperative_matrix_bfloat16")
        << name;
}

TEST(DeviceLists, TheFamilyAndNewFeaturesAreDerivedWhereTheyAreMissing) {
  const std::map<std::string, std::string> families{
      {"polaris10", "gcn"}, {"renoir", "gcn"},    {"navi21", "rdna2"},  {"navi31", "rdna3"},
      {"phoenix", "rdna3"}, {"strix1", "rdna3"},  {"gfx1201", "rdna4"}, {"tgl", "intel-xe"},
      {"dg2", "intel-xe"},  {"bmg", "intel-xe2"}, {"lnl", "intel-xe2"}, {"m1", "apple"},
      {"a750", "adreno"},   {"mali", "mali"},     {"v3d", "v3d"}};
  for (const auto& [gpu, family] : families) {
    const vk::Capabilities device = read_back(as_first_release(recorded(gpu)));
    EXPECT_EQ(to_string(device.family), family) << gpu;
    EXPECT_TRUE(device.features.full_subgroups && device.features.pipeline_statistics) << gpu;
    EXPECT_EQ(device.features.float16_dot_product, family.starts_with("rdna")) << gpu;
    EXPECT_FALSE(device.features.lane_layout) << gpu;
  }
}

TEST(DeviceLists, AnOldOneGetsTodaysQuirks) {
  Json emulating = as_first_release(recorded("navi31"));
  emulating.update({{"name", "AMD Radeon RX 6700 XT"}, {"driver", "AMD proprietary driver 25.10.2"}});
  EXPECT_TRUE(read_back(emulating).cooperative_matrices.empty());
  emulating["name"] = "AMD Radeon RX 7700 XT";
  EXPECT_FALSE(read_back(emulating).cooperative_matrices.empty());

  Json turnip = as_first_release(recorded("a750"));
  turnip.update({{"subgroup_size_range", {128, 128}},
                 {"quirks", Json::array({"full subgroups crash Turnip's compiler on large shaders"})}});
  turnip["features"]["subgroup_size_control"] = false;
  EXPECT_TRUE(read_back(turnip).features.full_subgroups);
  EXPECT_EQ(read_back(turnip).max_subgroup_size, 64);
}

TEST(DeviceLists, ACurrentOneIsTakenAtItsWord) {
  vk::Capabilities device = recorded("navi21");
  device.family = vk::Family::nvidia_datacenter;
  device.features.float16_dot_product = device.features.full_subgroups = false;
  const Json listed = cli::device_json(device, 0, true);
  EXPECT_EQ(listed.at("family"), "nvidia-datacenter");
  EXPECT_EQ(cli::device_json(read_back(listed), 0, true), listed);
}

/// The conditions under which a session uses the programs that were compiled for a profile.
void expect_fit(const std::string& name, const vk::Capabilities& device) {
  SCOPED_TRACE(name + " on " + device.name);
  vk::Capabilities profile = vk::detail::capabilities_of_profile(name);
  profile.features.mappable_memory = profile.features.unified_memory = false;  // No shader depends on these.
  const auto offered = vk::list_features(device.features);
  for (const auto& feature : vk::list_features(profile.features))
    EXPECT_TRUE(!feature.second || std::ranges::count(offered, feature) == 1) << feature.first;
  EXPECT_LE(profile.spirv, device.spirv);
  EXPECT_LE(profile.limits.group_invocations, device.limits.group_invocations);
  EXPECT_LE(profile.limits.shared_bytes, device.limits.shared_bytes);
  EXPECT_LE(profile.limits.storage_buffers, device.limits.storage_buffers);
  EXPECT_LE(profile.limits.binding_bytes, device.limits.binding_bytes);
  EXPECT_TRUE(std::ranges::is_permutation(profile.cooperative_matrices, device.cooperative_matrices));
  if (!profile.features.full_subgroups) return;
  EXPECT_EQ(profile.min_subgroup_size, device.min_subgroup_size);
  EXPECT_EQ(profile.max_subgroup_size, device.max_subgroup_size);
}

TEST(Profiles, FitTheGpusThatTheyAreNamedFor) {
  const std::map<std::string, std::vector<std::string>> gpus{{"raspberry-pi", {"v3d"}},
                                                             {"phone", {"a750"}},
                                                             {"apple", {"m1"}},
                                                             {"intel", {"bmg", "lnl"}},
                                                             {"amd", {"navi31", "phoenix", "strix1"}},
                                                             {"intel-xe", {"tgl", "dg2"}},
                                                             {"amd-rdna2", {"navi21"}},
                                                             {"amd-rdna4", {"gfx1201"}},
                                                             {"amd-gcn", {"polaris10", "renoir"}},
                                                             {"mali", {"mali"}}};
  EXPECT_EQ(gpus.size() + 1, vk::detail::profile_names().size()) << "all but the floor";
  for (const auto& [profile, names] : gpus) {
    for (const std::string& gpu : names) {
      expect_fit(profile, recorded(gpu));
      EXPECT_EQ(vk::detail::capabilities_of_profile(profile).family, recorded(gpu).family) << gpu;
    }
  }
  expect_fit("phone", recorded("mali"));
  expect_fit("amd", recorded("gfx1201"));
}

// Neither driver runs without macOS, so these are the differences from Asahi's that their sources show.
TEST(Profiles, AppleFitsMoltenVkAndKosmicKrisp) {
  Json molten = as_first_release(recorded("m1"));
  molten["driver"] = "MoltenVK 1.4.0";
  molten["features"].update({{"subgroup_size_control", false}, {"preserve_subnormals_float16", false}});
  vk::Capabilities device = read_back(molten);
  EXPECT_TRUE(device.features.full_subgroups);
  device.features.subgroup_size_control = true;  // The profile has it only to give other GPUs full subgroups.
  expect_fit("apple", device);

  Json kosmic = as_first_release(recorded("m1"));
  kosmic["driver"] = "KosmicKrisp Mesa 26.1";
  for (const char* control : {"preserve_specials_float32", "preserve_specials_float16",
                              "preserve_subnormals_float16", "round_to_even_float16"})
    kosmic["features"][control] = false;
  expect_fit("apple", read_back(kosmic));
}

}  // namespace
}  // namespace pumice::testing
