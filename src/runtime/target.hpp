// From a device's capabilities to what the compiler knows of it.
#pragma once

#include "runtime/precompiled.hpp"

namespace pumice::runtime {

/// For a device that is not at hand. It takes NVIDIA's cooperative matrices to lie in quads.
codegen::Target expected_target(const vk::Capabilities& device);

/// The small shaders that tell whether a device's cooperative matrices do; none if they cannot.
std::vector<plan::ShaderSource> probes_for(const vk::Capabilities& device);

/// Runs those probes.
codegen::Target target_for(const vk::Device& device, const Precompiled& precompiled = {});

/// A profile's target on a device whose own is `own`. Nothing if the device lacks a part of the profile, or
/// has cooperative matrices, which no profile uses and which gain far more than a compile costs.
std::optional<codegen::Target> lowered_to(const codegen::Target& own, codegen::Target profile);

/// The same for two devices if they get the same programs.
std::string describe(const codegen::Target& target, vk::Version spirv);

}  // namespace pumice::runtime
