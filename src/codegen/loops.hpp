// Prints a kernel that has a LoopMapping.
#pragma once

#include "codegen/shader_builder.hpp"

namespace pumice::codegen {

Shader print_mapping(const schedule::Dispatch& dispatch, const schedule::LoopMapping& mapping,
                     ShaderBuilder& builder);

/// Prints the function `prologue()`, in which the whole workgroup runs the prologue of the dispatch's kernel.
/// The function is empty if there is none. Call this before anything else reads the prologue's result through
/// `builder`.
std::string print_prologue(const schedule::Dispatch& dispatch, ShaderBuilder& builder);

}  // namespace pumice::codegen
