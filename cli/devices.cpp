#include <nlohmann/json.hpp>
#include <pumice/vk.hpp>

#include "commands.hpp"
#include "device_list.hpp"
#include "report.hpp"
#include "support/element_type.hpp"
#include "vk/private_api.hpp"

namespace pumice::cli {
namespace {

void print_list(std::string_view label, const std::vector<std::string>& items) {
  constexpr size_t kWidth = 100;
  std::string line = text("   {:<21}", label);
  const size_t indent = line.size();
  for (const std::string& item : items) {
    if (line.size() > indent && line.size() + item.size() >= kWidth) {
      print_line(std::exchange(line, std::string(indent, ' ')));
    }
    line += " " + item;
  }
  print_line(items.empty() ? line + " none" : line);
}

void print_device(const vk::Capabilities& device, size_t index, bool is_default) {
  print("{}: {}{}", index, device.name, is_default ? "  (default)" : "");
  print_list("kind", {text("{}", device.kind)});
  print_list("family", {text("{}", device.family)});
  print_list("uuid", {vk::detail::uuid_of(device)});
  print_list("driver", {text("{}, used as Vulkan {}", device.driver, device.vulkan)});
  print_list("memory", {text("{} MiB", device.memory_bytes >> 20U)});
  print_list("cores", {device.cores > 0 ? std::to_string(device.cores) : "unknown"});
  print_list("subgroup size", {text("{} ({} to {})", device.subgroup_size, device.min_subgroup_size,
                                    device.max_subgroup_size)});
  std::vector<std::string> matrices;
  matrices.reserve(device.cooperative_matrices.size());
  for (const auto& [operand, accumulator, m, n, k] : device.cooperative_matrices)
    matrices.push_back(text("{} {}x{}x{}", operand, m, n, k));
  print_list("matrix shapes", matrices);
  std::vector<std::string> present;
  std::vector<std::string> absent;
  for (const auto& [name, has] : vk::list_features(device.features))
    (has ? present : absent).emplace_back(name);
  print_list("features", present);
  print_list("lacks", absent);
  for (const std::string& quirk : device.quirks) print_list("quirk", {quirk});
  const Json limits = limits_json(device.limits);
  for (const auto& [name, limit] : limits.items()) print_list(name, {limit.dump()});
}

}  // namespace

bool devices(const Arguments& arguments) {
  const vk::Instance instance;
  // A PUMICE_DEVICE that matches nothing, or is "reference", must not hide the list that explains it.
  std::optional<size_t> chosen;
  try {
    chosen = instance.find();
  } catch (const Error& error) {
    print_error(error.what());
  }
  Json list = Json::array();
  for (size_t index = 0; index < instance.devices().size(); ++index) {
    if (arguments.json) {
      list.push_back(device_json(instance.devices()[index], index, index == chosen));
    } else {
      print_device(instance.devices()[index], index, index == chosen);
    }
  }
  if (arguments.json) print_json(list);
  return true;
}

}  // namespace pumice::cli
