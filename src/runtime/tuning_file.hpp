// The tiles that `pumice tune` found for a device, in the cache folder.
#pragma once

#include <pumice/vk.hpp>

#include "schedule/tile.hpp"

namespace pumice::runtime {

/// The entries up to the first that is not whole.
schedule::Tuning parse_tuning(const std::string& contents);

/// Null if there are none. Those of another release or driver are not found.
std::shared_ptr<const schedule::Tuning> load_tuning(const vk::Capabilities& device);

/// Throws ArgumentError if the cache folder does not take them.
void store_tuning(const vk::Capabilities& device, const schedule::Tuning& tuning);

}  // namespace pumice::runtime
