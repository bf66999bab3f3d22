// Checks each optional path of the compiler on the device before it is used: every matrix unit, shuffles, and
// float16 conversions. A path that gets its known case wrong is switched off, with a notice on stderr.
//
// The verdicts are kept with the open device and in the cache folder, for each driver version and check
// shader. With the setting PUMICE_SKIP_CHECKS nothing runs, and every path is taken to be right.
#pragma once

#include "runtime/precompiled.hpp"

namespace pumice::runtime {

struct SelfCheck {
  std::string name;
  bool passed;
};

/// The result of the check of each optional path that the device claims to have.
std::vector<SelfCheck> self_checks_of(const vk::Device& device);

/// Returns `claimed` without the paths that fail their check, and without those that build on them.
target::DeviceFacts checked_facts(const vk::Device& device, target::DeviceFacts claimed,
                                  const Precompiled& precompiled = {});

/// The shaders that `checked_facts` would run.
std::vector<plan::ShaderSource> check_shaders_for(const target::DeviceFacts& claimed);

}  // namespace pumice::runtime
