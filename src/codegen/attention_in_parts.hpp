#pragma once

#include "codegen/shader.hpp"

namespace pumice::codegen {

/// For a kernel with `Attention::parts`.
Shader generate_attention_in_parts(const passes::Kernel& kernel, const passes::StorageMap& storage,
                                   const Target& target);

}  // namespace pumice::codegen
