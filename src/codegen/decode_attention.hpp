// Prints the hooks of shaders/attention_decode.glsl, and then that template.
#pragma once

#include "codegen/shader_builder.hpp"

namespace pumice::codegen {

Shader print_mapping(const schedule::Dispatch& dispatch, const schedule::DecodeAttentionMapping& mapping,
                     ShaderBuilder& builder);

}  // namespace pumice::codegen
