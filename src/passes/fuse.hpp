#pragma once

#include "passes/attention.hpp"

namespace pumice::passes {

/// Decides which tensors are stored, and returns a kernel for each, producers first. No kernel uses more
/// than `most_buffers` tensors, its output included. The results are always stored; they include each
/// tensor that is written in place, and its operands.
///
/// Fusion goes by structure, never by named patterns:
/// - A view is read through wherever it is used.
/// - Other maps are inlined if a single kernel reads them, at a single index, without repeating the work.
///   A cheap one may be inlined twice.
/// - A reduction whose elements match a kernel's one to one becomes that kernel's loop, so the maps after
///   a matrix product are its epilogue.
/// - Reductions along the rows that a kernel writes become its stages, so softmax or a norm is one kernel.
/// - A product with the softmax of a product is one kernel, if the head `fits`, and no scores are stored.
std::vector<Kernel> fuse(const std::vector<Tensor>& results, size_t most_buffers, const HeadLimit& fits);

}  // namespace pumice::passes
