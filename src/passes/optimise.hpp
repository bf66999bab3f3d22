// The passes, in order: from a lowered graph to kernels over stored tensors.
#pragma once

#include "ir/graph.hpp"
#include "passes/attention.hpp"
#include "passes/integer_products.hpp"
#include "passes/storage.hpp"

namespace pumice::passes {

/// Gets the name of a stage of the compiler, and what it made as text.
using Observer = std::function<void(std::string_view stage, const std::string& result)>;

/// For finding faults.
struct Debugging {
  /// Nothing is fused, and no two tensors share memory.
  bool unoptimised = false;
  Observer observer{};
};

struct Options {
  /// Whether float32 tensors may be stored and multiplied as float16.
  bool float32_may_narrow = false;
  ByteProducts byte_products = ByteProducts::none;
  /// The tensors that fusion may give a kernel, and the storage bindings that the device has for one.
  size_t most_buffers = ir::kMostOperands + 1;
  size_t bindings = SIZE_MAX;
  /// The shared memory that the result of a prologue may take.
  int64_t prologue_bytes = 0;
  /// When empty, attention is not fused.
  HeadLimit attention_fits{};
  Debugging debugging{};
};

struct KernelGraph {
  std::vector<Tensor> inputs;
  /// As `ir::results_of`. Each is the output of a kernel; two may be the same tensor.
  std::vector<Tensor> results;
  /// Producers first.
  std::vector<Kernel> kernels;
  StorageMap storage;
  /// For each Recur, what runs once a step after the kernel that starts it. Its inputs are
  /// `ir::inputs_of_step`.
  std::unordered_map<Tensor, std::shared_ptr<const KernelGraph>> steps;
};

KernelGraph optimise(const ir::Graph& graph, const Options& options);

/// The stored tensors, and each kernel's loops.
std::string to_string(const KernelGraph& graph);

}  // namespace pumice::passes
