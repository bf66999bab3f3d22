#pragma once

#include <pumice/vk_capabilities.hpp>

#include "codegen/target.hpp"

namespace pumice::runtime {

/// What the compiler may assume of a device.
codegen::Target target_for(const vk::Capabilities& capabilities);

}  // namespace pumice::runtime
