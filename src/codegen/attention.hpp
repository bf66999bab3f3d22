#pragma once

#include "codegen/shader.hpp"

namespace pumice::codegen {

/// Whether a tile of such heads fits the target's shared memory, in any precision.
bool attention_fits(int64_t depth, int64_t columns, const Target& target);

/// Fills in shaders/attention.glsl, or attention_in_quads.glsl.
std::vector<Variant> generate_attention(const passes::Kernel& kernel, const passes::StorageMap& storage,
                                        const Target& target);

}  // namespace pumice::codegen
