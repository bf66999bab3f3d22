#include "plan/compile.hpp"

#include <algorithm>

#include "passes/verify.hpp"
#include "plan/assemble.hpp"
#include "plan/print.hpp"
#include "schedule/scheduler.hpp"

namespace pumice::plan {
namespace {

using ir::Tensor;

/// The most bindings that any one stored tensor takes.
size_t most_bindings_of_a_tensor(const passes::KernelGraph& graph, const target::Limits& limits) {
  int most = 1;
  const auto count = [&](const Tensor& tensor) {
    most = std::max(most, codegen::bindings_for(graph.storage.bytes(tensor), limits));
  };
  for (const passes::Kernel& kernel : graph.kernels) {
    count(kernel.output);
    for (const Expr& load : loads_of(kernel)) count(Tensor::read_by(load));
  }
  return most;
}

bool may_need_overflow_flags(const ir::Graph& graph, const target::PrecisionPolicy& precision) {
  return std::ranges::any_of(ir::topological_order(ir::results_of(graph)), [&](const Tensor& tensor) {
    return precision.operand_type_for(tensor.type()) == ElementType::float16;
  });
}

/// Fusion limits the tensors of a kernel, but the device limits its bindings. Only after the passes is it
/// known whether some tensor is so large that it takes several bindings. In that case the passes run again,
/// with a lower limit.
passes::KernelGraph kernels_for(const ir::Graph& graph, const target::DeviceFacts& device,
                                const schedule::PerformanceModel& model,
                                const target::CompileOptions& options) {
  passes::FusionLimits limits = schedule::fusion_limits(device, model);
  const size_t for_tensors = limits.bindings - (may_need_overflow_flags(graph, options.precision) ? 1 : 0);
  limits.most_tensors = std::min(limits.most_tensors, for_tensors);
  passes::KernelGraph kernels = passes::optimise(graph, limits, options);
  const size_t sure_to_fit = for_tensors / most_bindings_of_a_tensor(kernels, device.limits);
  if (sure_to_fit >= limits.most_tensors) return kernels;
  limits.most_tensors = sure_to_fit;
  return passes::optimise(graph, limits, options);
}

ir::Guards index_guards_of(const ir::Graph& graph) {
  ir::Guards guards;
  passes::IndexLimit(guards).check(graph);
  return guards;
}

bool is_append(const Tensor& tensor) { return tensor.as<ir::Append>() != nullptr; }

}  // namespace

Compilation::Compilation(const ir::Graph& graph, const target::DeviceFacts& device,
                         const schedule::PerformanceModel& model, target::CompileOptions options)
    : device_(device),
      options_(std::move(options)),
      size_guards_(index_guards_of(graph)),
      scheduled_(schedule::schedule(kernels_for(graph, device, model, options_), device, model, options_)),
      // A recurrence is unrolled when it is recorded, so its recording serves only one set of dimensions
      // anyway.
      has_parameter_buffer_(
          (graph.has_data_dependent_sizes || std::ranges::any_of(graph.outputs, is_append)) &&
          scheduled_.steps.empty()) {}

Program Compilation::program(const RejectedShaders& rejected) const {
  Program program{.size_guards = size_guards_,
                  .shares_memory = !options_.unoptimised,
                  .has_parameter_buffer = has_parameter_buffer_};
  assemble(scheduled_, device_, rejected, program);
  if (options_.on_dump) options_.on_dump("glsl", describe_shaders(program));
  return program;
}

}  // namespace pumice::plan
