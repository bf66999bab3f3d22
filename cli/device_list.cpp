#include "device_list.hpp"

#include <nlohmann/json.hpp>

#include "support/bytes.hpp"
#include "support/element_type.hpp"
#include "support/fail.hpp"
#include "support/paths.hpp"
#include "support/snapshot.hpp"
#include "vk/private_api.hpp"
#include "vk/selection.hpp"

namespace pumice::cli {
namespace {

template <class Limits, class Visit>
void visit_limits(Limits& limits, const Visit& visit) {
  visit("group_count", limits.group_count);
  visit("group_size", limits.group_size);
  visit("group_invocations", limits.group_invocations);
  visit("shared_bytes", limits.shared_bytes);
  visit("push_bytes", limits.push_bytes);
  visit("storage_buffers", limits.storage_buffers);
  visit("binding_bytes", limits.binding_bytes);
  visit("binding_alignment", limits.binding_alignment);
  visit("parameter_bytes", limits.parameter_bytes);
  visit("parameter_alignment", limits.parameter_alignment);
  visit("allocation_bytes", limits.allocation_bytes);
  visit("submission_cost", limits.submission_cost);
}

/// The first of the enumerators up to `last` with this name.
template <class Enum>
Enum enumerator_named(const std::string& name, Enum last) {
  for (int number = 0; number <= static_cast<int>(last); ++number) {
    if (to_string(static_cast<Enum>(number)) == name) return static_cast<Enum>(number);
  }
  return Enum::other;
}

std::array<uint8_t, 16> parse_uuid(std::string digits) {
  std::erase(digits, '-');
  std::array<uint8_t, 16> uuid{};
  for (size_t i = 0; i < uuid.size(); ++i) uuid.at(i) = std::stoi(digits.substr(2 * i, 2), nullptr, 16);
  return uuid;
}

ElementType element_type_named(const std::string& name) {
  if (const std::optional<ElementType> type = element_type_from_name(name)) return *type;
  throw std::range_error("there is no element type " + name);
}

std::vector<vk::CooperativeMatrix> parse_cooperative_matrices(const Json& listed,
                                                              const vk::Features& features) {
  using enum ElementType;
  std::vector<vk::CooperativeMatrix> matrices;
  const auto add = [&](ElementType operand, ElementType accumulator, const Json& shape) {
    matrices.push_back({operand, accumulator, shape.at(0), shape.at(1), shape.at(2)});
  };
  if (listed.contains("cooperative_matrices")) {
    for (const Json& matrix : listed.at("cooperative_matrices"))
      add(element_type_named(matrix.at("operand")), element_type_named(matrix.at("accumulator")),
          matrix.at("shape"));
    return matrices;
  }
  // Release 0.1.0 listed only the float16 shapes. It reported int8 only for a device with this one shape.
  for (const Json& shape : listed.at("fragment_shapes")) add(float16, float32, shape);
  if (features.cooperative_matrix_int8) add(int8, int32, Json::array({16, 16, 32}));
  return matrices;
}

vk::Capabilities parse_device(const Json& listed) {
  const std::string vulkan = listed.at("vulkan");
  vk::Capabilities device{.name = listed.at("name"),
                          .driver = listed.at("driver"),
                          .kind = enumerator_named(listed.at("kind"), vk::DeviceKind::software),
                          .vendor = enumerator_named(listed.at("vendor"), vk::Vendor::qualcomm),
                          .uuid = parse_uuid(listed.at("uuid")),
                          .vulkan = {1, static_cast<uint32_t>(std::stoul(vulkan.substr(2)))},
                          .memory_bytes = listed.at("memory_bytes"),
                          .cores = listed.at("cores"),
                          .subgroup_size = listed.at("subgroup_size"),
                          .min_subgroup_size = listed.at("subgroup_size_range").at(0),
                          .max_subgroup_size = listed.at("subgroup_size_range").at(1)};
  device.spirv = vk::detail::spirv_for(device.vulkan);
  visit_limits(device.limits,
               [&](const char* name, auto& limit) { listed.at("limits").at(name).get_to(limit); });
  device.features = vk::detail::features_where(
      [&](std::string_view name) { return listed.at("features").value(name, false); });
  // Release 0.1.0 did not list this one. The drivers that we know offer it together with float16's.
  if (!listed.at("features").contains("round_to_even_float32"))
    device.features.round_to_even_float32 = device.features.round_to_even_float16;
  device.cooperative_matrices = parse_cooperative_matrices(listed, device.features);
  device.timestamps = listed.value("timestamps", true);
  device.quirks = listed.value("quirks", std::vector<std::string>());
  if (listed.contains("family")) {
    device.family = enumerator_named(listed.at("family"), vk::Family::nvidia_datacenter);
  } else {
    vk::detail::complete_old_listing(device);
  }
  return device;
}

/// The compiler divides by some of these, and plans for no device below Vulkan's own floor.
bool is_plausible(const vk::Capabilities& device) {
  const vk::Limits& limits = device.limits;
  const vk::Limits floor = vk::detail::capabilities_of_profile("floor").limits;
  constexpr uint32_t kFewestBuffers = 4;
  return limits.group_invocations >= floor.group_invocations && limits.group_size[0] >= floor.group_size[0] &&
         limits.group_count[0] >= floor.group_count[0] && limits.shared_bytes >= floor.shared_bytes &&
         limits.push_bytes >= floor.push_bytes && limits.storage_buffers >= kFewestBuffers &&
         limits.binding_bytes >= floor.binding_bytes && limits.binding_bytes <= UINT32_MAX &&
         std::has_single_bit(device.min_subgroup_size) && std::has_single_bit(device.max_subgroup_size) &&
         device.min_subgroup_size <= device.max_subgroup_size;
}

/// The list is UTF-8, but a redirection in PowerShell saves it as UTF-16. The parser decodes both, and skips
/// a byte order mark.
Json read_json(const std::filesystem::path& path) {
  const SharedBytes file = read_file(path);
  const std::string_view bytes = as_characters(file.bytes);
  // JSON starts with an ASCII character, so without a mark the zero byte shows the order.
  const bool is_big_endian = bytes.starts_with("\xfe\xff") || bytes.starts_with('\0');
  const bool is_little_endian = bytes.starts_with("\xff\xfe") || bytes.find('\0') == 1;
  if (!is_big_endian && !is_little_endian) return Json::parse(bytes);
  std::u16string units;
  for (size_t i = 0; i + 1 < bytes.size(); i += 2) {
    const uint8_t first = bytes[i];
    const uint8_t second = bytes[i + 1];
    units += static_cast<char16_t>(is_big_endian ? (first << 8U) | second : (second << 8U) | first);
  }
  return Json::parse(units);
}

}  // namespace

Json limits_json(const vk::Limits& limits) {
  Json listed = Json::object();
  visit_limits(limits, [&](const char* name, const auto& limit) { listed[name] = limit; });
  return listed;
}

Json device_json(const vk::Capabilities& device, size_t index, bool is_default) {
  Json features = Json::object();
  for (const auto& [name, present] : vk::list_features(device.features))
    features[std::string(name)] = present;
  Json matrices = Json::array();
  Json float16_shapes = Json::array();
  for (const auto& [operand, accumulator, m, n, k] : device.cooperative_matrices) {
    matrices.push_back(
        {{"operand", to_string(operand)}, {"accumulator", to_string(accumulator)}, {"shape", {m, n, k}}});
    if (operand == ElementType::float16) float16_shapes.push_back({m, n, k});
  }
  return {{"index", index},
          {"name", device.name},
          {"uuid", vk::detail::uuid_of(device)},
          {"default", is_default},
          {"kind", to_string(device.kind)},
          {"vendor", to_string(device.vendor)},
          {"family", to_string(device.family)},
          {"driver", device.driver},
          {"vulkan", to_string(device.vulkan)},
          {"memory_bytes", device.memory_bytes},
          {"cores", device.cores},
          {"subgroup_size", device.subgroup_size},
          {"subgroup_size_range", {device.min_subgroup_size, device.max_subgroup_size}},
          {"timestamps", device.timestamps},
          {"limits", limits_json(device.limits)},
          {"features", features},
          {"cooperative_matrices", matrices},
          {"fragment_shapes", float16_shapes},
          {"quirks", device.quirks}};
}

vk::Capabilities read_listed_device(const std::filesystem::path& list, const std::string& selection) {
  std::vector<vk::Capabilities> devices;
  std::string chosen = selection;
  try {
    const Json whole = read_json(list);
    for (const Json& listed : whole.is_array() ? whole : Json::array({whole})) {
      if (chosen.empty() && listed.value("default", false)) chosen = std::to_string(devices.size());
      devices.push_back(parse_device(listed));
    }
    if (devices.empty() || !std::ranges::all_of(devices, is_plausible))
      throw std::range_error("no Vulkan device is like that");
  } catch (const std::exception& error) {
    fail<ArgumentError>("cannot read the devices in {} ({}); write that file with `pumice devices --json`",
                        quote_path(list), quote(error.what()));
  }
  return devices[vk::detail::select_device(devices, chosen)];
}

}  // namespace pumice::cli
