// Turns scheduled kernels into a program: a shader for each dispatch, a buffer for each stored tensor, and
// the barrier groups in which the dispatches run.
//
//   before:  q = x * wq;  k = x * wk;  s = q * k
//   after:   barrier group {q, k}, then barrier group {s}
#pragma once

#include "plan/compile.hpp"

namespace pumice::plan {

/// Fills `program`, and adds to its size guards. Its `has_parameter_buffer` must be set already.
void assemble(const schedule::ScheduledGraph& graph, const target::DeviceFacts& device,
              const RejectedShaders& rejected, Program& program);

}  // namespace pumice::plan
