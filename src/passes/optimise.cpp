#include "passes/optimise.hpp"

#include <algorithm>
#include <ranges>

#include "passes/copy_inputs.hpp"
#include "passes/fuse.hpp"
#include "passes/in_place.hpp"
#include "passes/layout.hpp"
#include "passes/narrow.hpp"
#include "passes/repeats.hpp"
#include "passes/simplify.hpp"
#include "passes/unread.hpp"
#include "passes/verify.hpp"
#include "support/element_type.hpp"

namespace pumice::passes {
namespace {

/// Returns the graph's results, with a copy in place of each that cannot be a kernel's output as it is. An
/// input or a constant has no kernel. A 16-bit float result is rounded when it is stored, but other tensors
/// that read it must see the unrounded value.
std::vector<Tensor> computed_results(const ir::Graph& graph) {
  std::vector<Tensor> results = ir::results_of(graph);
  std::unordered_set<Tensor> read;
  for (const Tensor& tensor : ir::topological_order(results))
    read.insert(tensor.operands().begin(), tensor.operands().end());
  for (Tensor& result : results) {
    const bool is_read_unrounded =
        is_16_bit_float(result.type()) && read.contains(result) && result.as<ir::Append>() == nullptr;
    if (result.as<ir::Input>() != nullptr || result.as<ir::Constant>() != nullptr || is_read_unrounded)
      result = ir::map(result.shape(), result).with_origin(result.origin());
  }
  return results;
}

/// Only the outputs of an operator carry its name, so a kernel made of an operator's intermediate tensors has
/// none. It takes the names of the first kernel that reads it, so that a profile or an overflow can say where
/// it belongs.
void name_intermediate_kernels(std::vector<Kernel>& kernels) {
  std::unordered_map<Tensor, const Kernel*> first_readers;
  for (Kernel& kernel : std::views::reverse(kernels)) {
    std::erase(kernel.origins, "");
    if (const Kernel* reader = first_readers[kernel.output]; reader != nullptr && kernel.origins.empty())
      kernel.origins = reader->origins;
    for (const Expr& load : loads_of(kernel)) first_readers[Tensor::read_by(load)] = &kernel;
    for (const Tensor& operand : kernel.output.operands()) first_readers.try_emplace(operand, &kernel);
  }
}

/// See `KernelGraph::pinned`.
std::vector<Tensor> pinned_tensors(std::vector<Tensor> results) {
  for (const Tensor& tensor : ir::topological_order(results)) {
    if (!is_written_in_place(tensor)) continue;
    results.push_back(tensor);
    results.insert(results.end(), tensor.operands().begin(), tensor.operands().end());
  }
  return results;
}

/// Optimises one step of the recurrence whose first state `start` writes. The kernel that computes the next
/// state is made to store it straight into the history tensor.
KernelGraph optimise_step(const Kernel& start, bool is_kept_float32, const FusionLimits& limits,
                          const target::CompileOptions& options) {
  const Tensor& history = start.output;
  ir::Graph graph{.inputs = ir::inputs_of_step(history), .outputs = {history.as<ir::Recur>()->next}};
  if (is_kept_float32) graph.kept_float32 = ir::topological_order(graph.outputs);
  KernelGraph step = optimise(graph, limits, options);
  Kernel& last = *std::ranges::find(step.kernels, step.results.front(), &Kernel::output);
  last.output = step.inputs.front();
  last.output_index.insert(last.output_index.begin(), expr::symbol(ir::kStep, 0) + 1);
  step.pinned.insert(last.output);
  step.results.clear();
  for (Kernel& kernel : step.kernels) kernel.origins = start.origins;
  return step;
}

}  // namespace

KernelGraph optimise(const ir::Graph& lowered, const FusionLimits& limits,
                     const target::CompileOptions& options) {
  ir::Graph graph = with_int8_matmuls(lowered, limits.int8_matmuls);
  finish_pass("int8", graph, options);
  graph = simplify(graph);
  finish_pass("simplify", graph, options);
  std::vector<Tensor> stored = copy_convolved_inputs(graph);
  finish_pass("copy-inputs", graph, options);
  std::unordered_set<Tensor> winograd_products = use_winograd(graph, limits.winograd, options.precision);
  finish_pass("winograd", graph, options);

  KernelGraph kernels{
      .inputs = lowered.inputs, .results = computed_results(graph), .most_tensors = limits.most_tensors};
  kernels.winograd_products = std::move(winograd_products);
  const std::vector<Tensor> pinned = pinned_tensors(kernels.results);
  kernels.pinned = {pinned.begin(), pinned.end()};
  stored.insert(stored.end(), pinned.begin(), pinned.end());
  kernels.kernels = options.unoptimised ? fuse(ir::topological_order(pinned), limits.most_tensors, nullptr)
                                        : fuse(stored, limits.most_tensors, limits.attention_fits);
  name_intermediate_kernels(kernels.kernels);
  finish_pass("fuse", kernels, options);
  skip_repeats(kernels);
  finish_pass("repeats", kernels, options);
  skip_unread(kernels);
  finish_pass("unread", kernels, options);
  const NarrowingRules rules{
      options.precision, {graph.kept_float32.begin(), graph.kept_float32.end()}, limits.bindings};
  choose_types(kernels, rules);
  finish_pass("narrow", kernels, options);
  choose_layouts(kernels);
  finish_pass("layout", kernels, options);

  for (const Kernel& kernel : kernels.kernels) {
    if (kernel.output.as<ir::Recur>() == nullptr) continue;
    const bool is_kept_float32 = rules.kept_float32.contains(kernel.output);
    kernels.steps.emplace(kernel.output, std::make_shared<KernelGraph>(
                                             optimise_step(kernel, is_kept_float32, limits, options)));
  }
  return kernels;
}

}  // namespace pumice::passes
