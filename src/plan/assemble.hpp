// From kernels to a program: a shader for each, a buffer for each stored tensor, and the waves to run them
// in.
#pragma once

#include "plan/program.hpp"

namespace pumice::plan {

/// It adds to `size_guards` what the buffers and shaders assume.
Program assemble(const passes::KernelGraph& kernels, const codegen::Target& target, ir::Guards size_guards);

}  // namespace pumice::plan
