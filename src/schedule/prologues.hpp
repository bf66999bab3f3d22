// Saves barriers around GEMVs, the matmuls of up to four rows. In a decoder's step each of them is over so
// quickly that the time of the step depends mostly on how many barrier groups it has.
#pragma once

#include "passes/kernel_graph.hpp"
#include "schedule/context.hpp"

namespace pumice::schedule {

/// In a gated MLP, two GEMVs read the same row, but one has the other's result in its epilogue and so must
/// wait for it. This moves that epilogue into a kernel of its own. The two GEMVs can then run together, and
/// `make_prologues` can move the new kernel into the next GEMV.
///
///   before:  g = silu(x * Wg);    h = (x * Wu) * g
///   after:   g = silu(x * Wg);    u = x * Wu;    h = u * g
void separate_gates(passes::KernelGraph& graph);

/// If only GEMVs read the result of a small kernel, each of their workgroups computes that result for itself,
/// in shared memory.
///
///   before:  n = rms_norm(x);    barrier;    q = n * Wq
///   after:   q = n * Wq, with the prologue n = rms_norm(x)
void make_prologues(passes::KernelGraph& graph, const Context& context);

/// The most shared memory that the kernel's prologue takes, or 0 if it has none.
int64_t prologue_bytes(const Kernel& kernel, const Context& context);

}  // namespace pumice::schedule
