// The names of features, families and the like, as settings and `pumice devices` spell them.
#include "vk/names.hpp"

#include <algorithm>

#include "support/fail.hpp"
#include "vk/private_api.hpp"

namespace pumice::vk {
namespace {

struct FeatureField {
  std::string_view name;
  bool Features::* field;
};

constexpr auto kFeatureFields = std::to_array<FeatureField>({
    {"storage_8bit", &Features::storage_8bit},
    {"storage_16bit", &Features::storage_16bit},
    {"int8", &Features::int8},
    {"int16", &Features::int16},
    {"int64", &Features::int64},
    {"float16", &Features::float16},
    {"float64", &Features::float64},
    {"subgroup_arithmetic", &Features::subgroup_arithmetic},
    {"subgroup_shuffle", &Features::subgroup_shuffle},
    {"subgroup_extended_types", &Features::subgroup_extended_types},
    {"subgroup_size_control", &Features::subgroup_size_control},
    {"memory_model", &Features::memory_model},
    {"cooperative_matrix", &Features::cooperative_matrix},
    {"cooperative_matrix_int8", &Features::cooperative_matrix_int8},
    {"integer_dot_product", &Features::integer_dot_product},
    {"preserve_specials_float32", &Features::preserve_specials_float32},
    {"preserve_specials_float16", &Features::preserve_specials_float16},
    {"preserve_subnormals_float16", &Features::preserve_subnormals_float16},
    {"round_to_even_float16", &Features::round_to_even_float16},
    {"round_to_even_float32", &Features::round_to_even_float32},
    {"push_descriptors", &Features::push_descriptors},
    {"memory_budget", &Features::memory_budget},
    {"mappable_memory", &Features::mappable_memory},
    {"unified_memory", &Features::unified_memory},
    {"full_subgroups", &Features::full_subgroups},
    {"float16_dot_product", &Features::float16_dot_product},
    {"lane_layout", &Features::lane_layout},
    {"pipeline_statistics", &Features::pipeline_statistics},
    {"cooperative_matrix_bfloat16", &Features::cooperative_matrix_bfloat16},
});
static_assert(kFeatureFields.size() * sizeof(bool) == sizeof(Features), "a feature has no name");

constexpr auto kFamilyNames = std::to_array<std::string_view>(
    {"other", "software", "nvidia", "gcn", "rdna2", "rdna3", "rdna4", "intel-xe", "intel-xe2", "apple",
     "adreno", "mali", "v3d", "nvidia-datacenter"});
static_assert(kFamilyNames.size() == static_cast<size_t>(Family::nvidia_datacenter) + 1,
              "a family has no name");

}  // namespace

std::string_view to_string(DeviceKind kind) {
  constexpr std::array kNames{"discrete", "integrated", "virtualized", "other", "software"};
  return kNames.at(static_cast<size_t>(kind));
}

std::string_view to_string(Vendor vendor) {
  constexpr std::array kNames{"other",       "AMD",   "Apple",  "Arm",     "Broadcom",
                              "Imagination", "Intel", "NVIDIA", "Qualcomm"};
  return kNames.at(static_cast<size_t>(vendor));
}

std::string_view to_string(Family family) { return kFamilyNames.at(static_cast<size_t>(family)); }

std::string to_string(Version version) { return text("{}.{}", version.major_number, version.minor_number); }

std::vector<std::pair<std::string_view, bool>> list_features(const Features& features) {
  std::vector<std::pair<std::string_view, bool>> list;
  list.reserve(kFeatureFields.size());
  for (const auto& [name, field] : kFeatureFields) list.emplace_back(name, features.*field);
  return list;
}

Features detail::features_where(const std::function<bool(std::string_view name)>& is_present) {
  Features features;
  for (const auto& [name, field] : kFeatureFields) features.*field = is_present(name);
  return features;
}

Features detail::common_features(Features first, const Features& second) {
  for (const FeatureField& feature : kFeatureFields) first.*feature.field &= second.*feature.field;
  return first;
}

void detail::disable(Features& features, const std::string& name) {
  const auto* const found = std::ranges::find(kFeatureFields, name, &FeatureField::name);
  if (found == kFeatureFields.end()) {
    fail<ArgumentError>("there is no feature {}; the features are {}", quote(name),
                        join(kFeatureFields | std::views::transform(&FeatureField::name), ", "));
  }
  features.*found->field = false;
}

Family detail::family_named(std::string_view name) {
  const auto* const found = std::ranges::find(kFamilyNames, name);
  if (found == kFamilyNames.end()) {
    fail<ArgumentError>("there is no family of GPUs {}; set PUMICE_FAMILY to one of {}, or unset it",
                        quote(name), join(kFamilyNames, ", "));
  }
  return static_cast<Family>(found - kFamilyNames.begin());
}

}  // namespace pumice::vk
