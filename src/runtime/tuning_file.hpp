// The tiles that `pumice tune` found for a device, in the cache folder.
#pragma once

#include <pumice/vk.hpp>

#include "schedule/tile.hpp"

namespace pumice::runtime {

/// Stops at the first entry that is damaged or cut short.
schedule::Tuning parse_tuning(const std::string& contents);

/// Null if the cache has no tiles for this device, driver and release.
std::shared_ptr<const schedule::Tuning> load_tuning(const vk::Capabilities& device);

/// Throws ArgumentError if the cache folder cannot be written.
void store_tuning(const vk::Capabilities& device, const schedule::Tuning& tuning);

}  // namespace pumice::runtime
