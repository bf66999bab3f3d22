#pragma once

#include <pumice/vk.hpp>

#include "codegen/target.hpp"

namespace pumice::runtime {

/// Runs a small shader on a device whose cooperative matrices may lie in quads.
codegen::Target target_for(const vk::Device& device);

}  // namespace pumice::runtime
