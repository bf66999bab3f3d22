// Chooses the type in which each intermediate float tensor is stored, and the type in which each matmul
// multiplies.
//
// Float16 halves the memory traffic and reaches the matrix units, but has little range and precision. So it
// is used only for the operands and results of matmuls, and only where the precision policy allows it.
// Everything else is stored as float32, even in a float16 model. That includes masks, and whatever a sum, a
// norm or a softmax reads, other than an image whose pixels are added up. The same goes for bfloat16 in a
// bfloat16 model, if the device can multiply that.
//
//   before:  h: float32 = relu(matmul(x, w1));  s: float32 = matmul(h, w2);  y = softmax(s)
//   after:   h is stored as float16, s stays float32, and both matmuls multiply float16 operands
#pragma once

#include "passes/kernel_graph.hpp"
#include "target/compile_options.hpp"

namespace pumice::passes {

struct NarrowingRules {
  target::PrecisionPolicy precision;
  /// Tensors that must not be narrowed. A kernel that computes one of them reads, multiplies and writes
  /// nothing as float16, and a matmul that reads its output does not round that output either.
  std::unordered_set<Tensor> kept_float32;
  /// The device's storage bindings. A kernel that needs them all is kept wide too, since it has none left for
  /// its overflow flag.
  size_t bindings;
  /// As in FusionLimits. If so, a bfloat16 model keeps the tensors around its matmuls in that type.
  bool multiplies_bfloat16 = false;
};

void choose_types(KernelGraph& graph, const NarrowingRules& rules);

}  // namespace pumice::passes
