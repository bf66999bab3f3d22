// GLSL to SPIR-V, by glslang. Safe to call from several threads.
#pragma once

#include <pumice/vk_capabilities.hpp>

namespace pumice::vk::detail {

/// Throws ArgumentError with the compiler's log.
std::vector<uint32_t> compile_glsl(const std::string& source, Version spirv, std::string_view name);

/// Builds glslang's symbol tables for "#version 450", which is most of the time of a first compile.
void warm_up_glsl_compiler();

/// The release of the linked glslang.
Version glsl_compiler_version();

/// Changes whenever the same source may compile differently.
std::string glsl_compiler_identity();

}  // namespace pumice::vk::detail
