// The hook through which all attention templates skip masked keys.
#pragma once

#include "codegen/shader_builder.hpp"

namespace pumice::codegen {

/// Defines HAS_KEY_RANGE. If that is 1, also prints `ivec2 key_range(int batch, int first_query, int
/// last_query)`, which gives the beginning and the end of a `schedule::KeyRange`, both from 0 to KEYS.
std::string key_range_hook(const passes::Kernel& kernel, const ir::Indices& batch_axes,
                           const ir::Indices& query_axes, ShaderBuilder& builder);

}  // namespace pumice::codegen
