// Prints tiled attention: the hooks for queries, keys, values and scores, and then the template that suits
// the matrix unit.
#pragma once

#include "codegen/shader_builder.hpp"

namespace pumice::codegen {

Shader print_mapping(const schedule::Dispatch& dispatch, const schedule::AttentionMapping& mapping,
                     ShaderBuilder& builder);

}  // namespace pumice::codegen
