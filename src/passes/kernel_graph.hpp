// A whole program as kernels over stored tensors: what the passes after fusion change, and the scheduler
// takes.
#pragma once

#include "passes/storage.hpp"

namespace pumice::passes {

struct KernelGraph {
  std::vector<Tensor> inputs;
  /// In the order of `ir::results_of`. Each is the output of a kernel, and two may be the same tensor.
  std::vector<Tensor> results;
  /// A kernel comes after the kernels whose outputs it reads.
  std::vector<Kernel> kernels;
  StorageMap storage;
  /// The tensors that no pass may narrow, rearrange or leave partly uncomputed: the results, which the host
  /// reads, and the tensors of scatters and recurrences.
  std::unordered_set<Tensor> pinned;
  /// The results of the batched matmuls in Winograd convolutions; see winograd.hpp.
  std::unordered_set<Tensor> winograd_products{};
  /// The most tensors that one kernel may read and write together.
  size_t most_tensors = ir::kMostOperands + 1;
  /// For each recurrence, the graph that computes one step. Its inputs are `ir::inputs_of_step`. It runs once
  /// for each step, after the kernels that write the initial states. The key is the output of the last of
  /// those.
  std::unordered_map<Tensor, std::shared_ptr<const KernelGraph>> steps;
};

/// Prints the stored tensors, and each kernel's loops, for people.
std::string to_string(const KernelGraph& graph);
/// Prints one kernel with the tensors that it uses, but without any name from the model. Kernels that do the
/// same work in different layers of a model give the same text.
std::string anonymous_text_of(const Kernel& kernel, const StorageMap& storage);

}  // namespace pumice::passes
