#pragma once

#include <pumice/vk_capabilities.hpp>

#include <span>

namespace pumice::vk::detail {

/// `selection` is an index, part of a name in any case, or empty for any device. Of several matches the
/// best is taken. Throws ArgumentError, with a list of the devices, if there is none.
size_t select_device(std::span<const Capabilities> devices, const std::string& selection);

/// All that the selection matches, the best first. A GPU that two drivers offer is there once.
std::vector<size_t> rank_devices(std::span<const Capabilities> devices, const std::string& selection);

}  // namespace pumice::vk::detail
