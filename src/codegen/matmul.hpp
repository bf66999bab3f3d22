// Prints a tiled matmul or convolution: the hooks that load A and B, and then the template that suits the
// matrix unit.
#pragma once

#include "codegen/shader_builder.hpp"

namespace pumice::codegen {

Shader print_mapping(const schedule::Dispatch& dispatch, const schedule::MatmulMapping& mapping,
                     ShaderBuilder& builder);

}  // namespace pumice::codegen
