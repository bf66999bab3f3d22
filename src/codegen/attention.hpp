#pragma once

#include "codegen/shader.hpp"

namespace pumice::codegen {

/// Fills in shaders/attention.glsl, or attention_in_quads.glsl.
std::vector<Variant> generate_attention(const passes::Kernel& kernel, const passes::StorageMap& storage,
                                        const Target& target);

}  // namespace pumice::codegen
