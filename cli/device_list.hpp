// Devices as `pumice devices --json` writes them, and back.
#pragma once

#include "report.hpp"

namespace pumice::cli {

Json limits_json(const vk::Limits& limits);
Json device_json(const vk::Capabilities& device, size_t index, bool is_default);

/// As much of a listed device as the compiler needs. Without a selection, the one that was the default.
/// Throws ArgumentError.
vk::Capabilities read_listed_device(const std::filesystem::path& list, const std::string& selection);

}  // namespace pumice::cli
