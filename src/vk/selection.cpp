#include "vk/selection.hpp"

#include <algorithm>
#include <cctype>
#include <tuple>

#include "support/fail.hpp"
#include "vk/private_api.hpp"

namespace pumice::vk::detail {
namespace {

bool contains_in_any_case(std::string_view whole, std::string_view part) {
  const auto lower = [](unsigned char letter) { return std::tolower(letter); };
  return part.empty() || !std::ranges::search(whole, part, {}, lower, lower).empty();
}

/// Longer numbers are parts of names, as in "4090" and "780".
bool is_index(std::string_view selection) {
  return !selection.empty() && selection.size() <= 2 &&
         selection.find_first_not_of("0123456789") == std::string_view::npos;
}

bool is_better(const Capabilities& first, const Capabilities& second) {
  if (first.kind != second.kind) return first.kind < second.kind;
  return std::tie(first.features.cooperative_matrix, first.memory_bytes) >
         std::tie(second.features.cooperative_matrix, second.memory_bytes);
}

/// NVIDIA's tools write "GPU-" before a UUID.
bool is_called(const Capabilities& device, const std::string& selection) {
  return contains_in_any_case(device.name, selection) || contains_in_any_case(selection, uuid_of(device));
}

}  // namespace

std::string uuid_of(const Capabilities& device) {
  std::string digits;
  for (const uint8_t byte : device.uuid) digits += text("{:02x}", byte);
  for (const size_t dash : {8, 13, 18, 23}) digits.insert(dash, "-");
  return digits;
}

std::vector<size_t> rank_devices(std::span<const Capabilities> devices, const std::string& selection) {
  std::vector<size_t> matches;
  std::vector<std::string> choices;
  for (size_t index = 0; index < devices.size(); ++index) {
    if (is_index(selection) ? std::stoul(selection) == index : is_called(devices[index], selection))
      matches.push_back(index);
    choices.push_back(text("{} for {}", index, quote(devices[index].name)));
  }
  if (matches.empty()) {
    fail<ArgumentError>("there is no Vulkan device {}; give part of a name, a UUID, or an index: {}",
                        quote(selection), join(choices, ", "));
  }
  std::ranges::stable_sort(matches, [&](size_t a, size_t b) { return is_better(devices[a], devices[b]); });
  std::vector<size_t> ranked;
  for (const size_t index : matches) {
    const auto is_same_gpu = [&](size_t other) {
      return devices[other].uuid == devices[index].uuid && devices[other].driver != devices[index].driver;
    };
    if (std::ranges::none_of(ranked, is_same_gpu)) ranked.push_back(index);
  }
  return ranked;
}

size_t select_device(std::span<const Capabilities> devices, const std::string& selection) {
  return rank_devices(devices, selection).front();
}

}  // namespace pumice::vk::detail
