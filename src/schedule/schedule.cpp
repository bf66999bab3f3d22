#include "schedule/schedule.hpp"

#include <algorithm>

#include "passes/verify.hpp"

namespace pumice::schedule {

void verify(const ScheduledGraph& graph) {
  std::unordered_set<Tensor> written;
  for (const Candidates& candidates : graph.kernels) {
    ensure(!candidates.empty() && expr::proven(candidates.back().condition),
           "a kernel has a candidate for every size");
    const Tensor& output = last_kernel_of(candidates).output;
    for (const Candidate& candidate : candidates) {
      ensure(candidate.condition.is_dimension(), "the host can evaluate a candidate's condition");
      ensure(candidate.dispatches.back().kernel.output == output, "all candidates write the kernel's output");
      std::unordered_set<Tensor> scratch;
      for (const Dispatch& dispatch : candidate.dispatches) {
        passes::verify(dispatch.kernel);
        for (const Tensor& read : passes::tensors_in(loads_of(dispatch.kernel))) {
          ensure(passes::is_given(read) || passes::is_written(read, written, graph.storage) ||
                     scratch.contains(read),
                 "a dispatch reads only what has been written before it");
        }
        ensure(dispatch.prologue_mapping.has_value() == (dispatch.kernel.prologue != nullptr),
               "a prologue has a mapping");
        scratch.insert(dispatch.kernel.output);
      }
    }
    written.insert(output);
  }
}

std::string to_string(const ScheduledGraph& graph) {
  std::string lines;
  for (const Candidates& candidates : graph.kernels) {
    lines += text("kernel of {}\n", quoted_origins(last_kernel_of(candidates)));
    bool is_fallback = false;
    for (const auto& [condition, dispatches] : candidates) {
      lines += is_fallback               ? "  if the driver fails or spills"
               : expr::proven(condition) ? "  by default"
                                         : text("  if {}", condition);
      for (const Dispatch& dispatch : dispatches) {
        const auto& [kind, sizes, mapping] = dispatch.summary;
        lines += text("\n    {} {} {}", kind, sizes, mapping);
      }
      lines += '\n';
      is_fallback |= expr::proven(condition);
    }
  }
  return lines;
}

}  // namespace pumice::schedule
