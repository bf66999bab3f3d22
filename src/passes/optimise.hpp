// Runs the passes in order, from a lowered graph to kernels over stored tensors.
//
// The passes never ask what is fast on a device. What they need to know of it comes in `FusionLimits`.
#pragma once

#include "ir/graph.hpp"
#include "passes/attention.hpp"
#include "passes/int8_matmuls.hpp"
#include "passes/kernel_graph.hpp"
#include "passes/winograd.hpp"
#include "target/compile_options.hpp"

namespace pumice::passes {

/// Which kernels the scheduler will be able to run well.
struct FusionLimits {
  /// The most tensors that one kernel may read and write together.
  size_t most_tensors = ir::kMostOperands + 1;
  /// The device's storage bindings. A kernel that uses them all has none left for its overflow flag.
  size_t bindings = SIZE_MAX;
  Int8Matmuls int8_matmuls = Int8Matmuls::none;
  /// Activations may be quantised to int8 for a matmul with at least so many rows, or never if this is 0.
  int64_t fewest_int8_activation_rows = 0;
  /// Whether a matrix unit multiplies bfloat16.
  bool multiplies_bfloat16 = false;
  WinogradLimits winograd{};
  /// If this is empty, attention is not fused.
  AttentionLimit attention_fits{};
};

KernelGraph optimise(const ir::Graph& lowered, const FusionLimits& limits,
                     const target::CompileOptions& options);

}  // namespace pumice::passes
