#pragma once

#include "codegen/interface.hpp"

namespace pumice::codegen {

/// The schedule for every kernel that is not tiled: products of one row, elementwise work, pooling, depthwise
/// convolution, reductions, softmax and norms. An item is one point, or one vector, of the outer axes. It has
/// a team of invocations, which share out the inner axes and combine their results by shuffles or through
/// shared memory.
std::vector<Variant> generate_loops(const passes::Kernel& kernel, const passes::StorageMap& storage,
                                    const Target& target);

/// The function `prologue()`, in which a whole workgroup runs that of `kernel`, if it has one. This must come
/// before any other use of `interface`.
std::string write_prologue(const passes::Kernel& kernel, Interface& interface, int invocations);
/// The most shared memory that it takes.
int prologue_bytes(const passes::Kernel& kernel, const passes::StorageMap& storage, const Target& target);

}  // namespace pumice::codegen
