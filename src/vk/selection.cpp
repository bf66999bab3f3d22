#include "vk/selection.hpp"

#include <algorithm>
#include <cctype>
#include <optional>
#include <tuple>

#include "support/fail.hpp"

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

}  // namespace

size_t select_device(std::span<const Capabilities> devices, const std::string& selection) {
  std::optional<size_t> best;
  std::vector<std::string> choices;
  for (size_t index = 0; index < devices.size(); ++index) {
    const bool matches = is_index(selection) ? std::stoul(selection) == index
                                             : contains_in_any_case(devices[index].name, selection);
    if (matches && (!best || is_better(devices[index], devices[*best]))) best = index;
    choices.push_back(text("{} for {}", index, quote(devices[index].name)));
  }
  if (!best) {
    fail<ArgumentError>("there is no Vulkan device {}; give part of a name, or an index: {}",
                        quote(selection), join(choices, ", "));
  }
  return *best;
}

}  // namespace pumice::vk::detail
