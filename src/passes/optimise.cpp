#include "passes/optimise.hpp"

#include <algorithm>
#include <ranges>

#include "passes/copy_inputs.hpp"
#include "passes/few_channels.hpp"
#include "passes/fuse.hpp"
#include "passes/in_place.hpp"
#include "passes/int8_activations.hpp"
#include "passes/layout.hpp"
#include "passes/narrow.hpp"
#include "passes/polyphase.hpp"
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
    // Every state of a recurrence is stored, also one that only its steps read.
    const auto* recur = tensor.as<ir::Recur>();
    std::ranges::copy(recur != nullptr ? states_of(*recur) : std::vector{tensor},
                      std::back_inserter(results));
    results.insert(results.end(), tensor.operands().begin(), tensor.operands().end());
  }
  return results;
}

/// Makes the kernels that compute the next states store them straight into the states' tensors.
void store_into_states(KernelGraph& step, const ir::Recur& recur) {
  // For each result that no longer has a tensor of its own, the state that holds it and the slot.
  std::unordered_map<Tensor, std::pair<Tensor, Expr>> moved;
  for (size_t i = 0; i < recur.states.size(); ++i) {
    const Tensor& result = step.results[i];
    const Tensor& state = step.inputs[i];
    const Expr slot = slot_of(recur.states[i], expr::symbol(ir::kStep, 0) + 1);
    step.pinned.insert(state);
    if (is_written_in_place(result) || !moved.try_emplace(result, state, slot).second) {
      const ir::Indices axes = ir::axes_of(result.shape());
      step.kernels.push_back(elementwise_kernel(state, axes, ir::joined({{slot}, axes}), result(axes)));
      continue;
    }
    Kernel& kernel = *std::ranges::find(step.kernels, result, &Kernel::output);
    kernel.output = state;
    kernel.output_index.insert(kernel.output_index.begin(), slot);
  }
  step.results.clear();
  expr::Rewriter redirect([&](const Expr& node, expr::Rewriter& again) -> std::optional<Expr> {
    if (!node.uses_data()) return node;
    const auto found = node.op() == expr::Op::load ? moved.find(Tensor::read_by(node)) : moved.end();
    if (found == moved.end()) return std::nullopt;
    const auto& [state, slot] = found->second;
    return state(ir::joined({{slot}, again(node.operands())}));
  });
  for (Kernel& kernel : step.kernels) rewrite_all(kernel, redirect);
}

/// Adds the step graph of each recurrence. Its kernels also get the names of the kernels that start the
/// recurrence, since a recurrence is kept in float32 only as a whole.
void optimise_steps(KernelGraph& graph, const NarrowingRules& rules, const FusionLimits& limits,
                    const target::CompileOptions& options) {
  std::unordered_map<Tensor, std::vector<const Kernel*>> starts;
  for (const Kernel& kernel : graph.kernels) {
    const auto* recur = kernel.output.as<ir::Recur>();
    if (recur == nullptr) continue;
    std::vector<const Kernel*>& started = starts[states_of(*recur).front()];
    started.push_back(&kernel);
    if (started.size() < recur->states.size()) continue;

    ir::Graph lowered{.inputs = inputs_of_step(*recur)};
    for (const ir::Recur::State& state : recur->states) lowered.outputs.push_back(state.next);
    if (std::ranges::any_of(started,
                            [&](const Kernel* start) { return rules.kept_float32.contains(start->output); }))
      lowered.kept_float32 = ir::topological_order(lowered.outputs);
    KernelGraph step = optimise(lowered, limits, options);
    store_into_states(step, *recur);
    for (Kernel& each : step.kernels) {
      std::erase(each.origins, "");
      for (const Kernel* start : started) prepend_origins(each, *start);
    }
    graph.steps.emplace(kernel.output, std::make_shared<KernelGraph>(std::move(step)));
  }
}

}  // namespace

KernelGraph optimise(const ir::Graph& lowered, const FusionLimits& limits,
                     const target::CompileOptions& options) {
  ir::Graph graph = with_int8_matmuls(lowered, limits.int8_matmuls);
  finish_pass("int8", graph, options);
  graph = simplify(graph);
  finish_pass("simplify", graph, options);
  graph = without_unread(graph);
  finish_pass("unread", graph, options);
  graph = with_int8_activations(graph, limits.fewest_int8_activation_rows, options.precision);
  finish_pass("int8-activations", graph, options);
  graph = with_taps_as_columns(graph);
  finish_pass("few-channels", graph, options);
  graph = with_polyphase_convolutions(graph);
  finish_pass("polyphase", graph, options);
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
  const NarrowingRules rules{options.precision,
                             {graph.kept_float32.begin(), graph.kept_float32.end()},
                             limits.bindings,
                             limits.multiplies_bfloat16};
  choose_types(kernels, rules);
  finish_pass("narrow", kernels, options);
  choose_layouts(kernels);
  finish_pass("layout", kernels, options);
  optimise_steps(kernels, rules, limits, options);
  return kernels;
}

}  // namespace pumice::passes
