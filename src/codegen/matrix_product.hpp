#pragma once

#include "codegen/shader.hpp"

namespace pumice::codegen {

/// Fills in shaders/matrix_product.glsl, or product_in_quads.glsl. The factors become its load hooks and the
/// epilogue its store hook; a constant factor is packed once, in the order in which the template reads it.
std::vector<Variant> generate_matrix_product(const passes::Kernel& kernel, const passes::ProductAxes& axes,
                                             const passes::StorageMap& storage, const Target& target);

}  // namespace pumice::codegen
