// The passes, in order: from a lowered graph to kernels over stored tensors.
#pragma once

#include "ir/graph.hpp"
#include "passes/storage.hpp"

namespace pumice::passes {

struct Options {
  /// Whether float32 tensors may be stored and multiplied as float16.
  bool float32_may_narrow = false;
  size_t most_buffers = ir::kMostOperands + 1;
};

struct KernelGraph {
  std::vector<Tensor> inputs;
  /// As `ir::results_of`. Each is the output of a kernel; two may be the same tensor.
  std::vector<Tensor> results;
  /// Producers first.
  std::vector<Kernel> kernels;
  StorageMap storage;
};

KernelGraph optimise(const ir::Graph& graph, const Options& options);

}  // namespace pumice::passes
