// Derives what the compiler knows of a device from the device's capabilities.
#pragma once

#include "runtime/precompiled.hpp"
#include "schedule/performance_model.hpp"

namespace pumice::runtime {

/// What the linked glslang can compile.
target::ShaderCompiler linked_shader_compiler();

/// The facts that the device reports, without any self-check. For a device that is not present, nothing more
/// can be known.
target::DeviceFacts expected_facts(const vk::Capabilities& device,
                                   const target::ShaderCompiler& compiler = linked_shader_compiler());

/// The facts that the device reports, without the paths that fail their self-check.
target::DeviceFacts facts_of(const vk::Device& device, const Precompiled& precompiled = {});

/// `tuning` may be null.
schedule::PerformanceModel performance_model_for(const vk::Capabilities& device,
                                                 std::shared_ptr<const schedule::Tuning> tuning = nullptr);

/// The facts with which a device runs the programs that were compiled for a profile. Returns nothing if the
/// device lacks a part of the profile. It also returns nothing if the device has cooperative matrices that
/// the profile does not use, since those gain far more than compiling again costs.
std::optional<target::DeviceFacts> lowered_to(const target::DeviceFacts& own, target::DeviceFacts profile);

/// Two devices with the same description get the same programs.
std::string describe(const target::DeviceFacts& facts, const vk::Capabilities& device);

}  // namespace pumice::runtime
