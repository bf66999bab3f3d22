// What lowers a device's capabilities: known driver faults, a profile, and features switched off.
#pragma once

#include <limits>
#include <optional>
#include <string>

#include "vk/api.hpp"

namespace pumice::vk::detail {

/// With the parameter binding, this many fit the 32 push descriptors that every driver with them allows.
inline constexpr uint32_t kMaxStorageBuffers = 31;

/// The most that may be used of any device.
struct Profile {
  Version vulkan;
  Limits limits;
  Features features;
  /// In `Dispatch::cost` a second.
  double speed = std::numeric_limits<double>::infinity();
  /// Replaces the device's own.
  std::optional<Family> family{};
  /// Whether the device's vendor and core count are left out of its capabilities.
  bool is_anonymous = false;
  double submission_seconds = 0;
};

/// Throws ArgumentError for an unknown profile or feature.
Profile make_profile(const std::string& name, const std::vector<std::string>& disabled_features);

/// Also switches off the features that depend on a missing one.
void lower(Capabilities& capabilities, VkDriverId driver, const Profile& profile);

}  // namespace pumice::vk::detail
