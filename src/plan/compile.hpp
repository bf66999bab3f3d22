// The driver of the compiler after lowering: it runs the passes and the scheduler, and then prints and orders
// the dispatches.
#pragma once

#include <set>

#include "ir/graph.hpp"
#include "plan/program.hpp"
#include "schedule/performance_model.hpp"
#include "target/compile_options.hpp"

namespace pumice::plan {

/// The digests of shaders that the driver has failed to compile, or has compiled with spills.
using RejectedShaders = std::set<Digest>;

/// A graph with the candidate schedules of each kernel. Both members throw UnsupportedError for what the
/// device cannot run.
class Compilation {
 public:
  /// `device` must outlive this.
  Compilation(const ir::Graph& graph, const target::DeviceFacts& device,
              const schedule::PerformanceModel& model, target::CompileOptions options);

  /// Makes the program. A candidate with a rejected shader is left out, unless it is the last one of its
  /// kernel.
  [[nodiscard]] Program program(const RejectedShaders& rejected = {}) const;

 private:
  const target::DeviceFacts& device_;
  target::CompileOptions options_;
  ir::Guards size_guards_;
  schedule::ScheduledGraph scheduled_;
  bool has_parameter_buffer_;
};

inline Program compile(const ir::Graph& graph, const target::DeviceFacts& device,
                       const schedule::PerformanceModel& model, const target::CompileOptions& options = {}) {
  return Compilation(graph, device, model, options).program();
}

}  // namespace pumice::plan
