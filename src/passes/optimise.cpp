#include "passes/optimise.hpp"

#include <algorithm>
#include <ranges>

#include "passes/attention_operands.hpp"
#include "passes/few_queries.hpp"
#include "passes/fuse.hpp"
#include "passes/in_place.hpp"
#include "passes/integer_products.hpp"
#include "passes/layout.hpp"
#include "passes/narrow.hpp"
#include "passes/repeats.hpp"
#include "passes/restructure.hpp"
#include "passes/simplify.hpp"
#include "passes/single_rows.hpp"
#include "passes/unread.hpp"
#include "support/element_type.hpp"

namespace pumice::passes {
namespace {

/// A result that is an input or a constant gets a kernel that copies it. So does a 16-bit float that other
/// tensors read, since they must see it before it is rounded.
std::vector<Tensor> computed_results(const ir::Graph& graph) {
  std::vector<Tensor> results = ir::results_of(graph);
  std::unordered_set<Tensor> read;
  for (const Tensor& tensor : ir::topological_order(results))
    read.insert(tensor.operands().begin(), tensor.operands().end());
  for (Tensor& result : results) {
    const bool is_read_unrounded =
        is_half(result.type()) && read.contains(result) && result.as<ir::Append>() == nullptr;
    if (result.as<ir::Input>() != nullptr || result.as<ir::Constant>() != nullptr || is_read_unrounded)
      result = ir::map(result.shape(), result).with_origin(result.origin());
  }
  return results;
}

/// An inner step of an operator has no origin. A kernel of such steps alone takes the nodes of its reader, so
/// that a profile or an overflow can name them.
void name_inner_kernels(std::vector<Kernel>& kernels) {
  std::unordered_map<Tensor, const Kernel*> first_readers;
  for (Kernel& kernel : std::views::reverse(kernels)) {
    std::erase(kernel.origins, "");
    if (const Kernel* reader = first_readers[kernel.output]; reader != nullptr && kernel.origins.empty())
      kernel.origins = reader->origins;
    for (const Expr& load : loads_of(kernel)) first_readers[Tensor::read_by(load)] = &kernel;
    for (const Tensor& operand : kernel.output.operands()) first_readers.try_emplace(operand, &kernel);
  }
}

/// The results, and whatever else must lie in memory as the host would have it.
std::vector<Tensor> plainly_stored(std::vector<Tensor> tensors) {
  for (const Tensor& tensor : ir::topological_order(tensors)) {
    if (!is_written_in_place(tensor)) continue;
    tensors.push_back(tensor);
    tensors.insert(tensors.end(), tensor.operands().begin(), tensor.operands().end());
  }
  return tensors;
}

/// The kernel that computes the next state writes it straight into the history.
KernelGraph optimise_step(const Kernel& start, bool is_kept_wide, const Options& options) {
  const Tensor& history = start.output;
  ir::Graph graph{.inputs = ir::inputs_of_step(history), .outputs = {history.as<ir::Recur>()->next}};
  if (is_kept_wide) graph.kept_wide = ir::topological_order(graph.outputs);
  KernelGraph step = optimise(graph, options);
  Kernel& last = *std::ranges::find(step.kernels, step.results.front(), &Kernel::output);
  last.output = step.inputs.front();
  last.output_index.insert(last.output_index.begin(), expr::symbol(ir::kStep, 0) + 1);
  step.results.clear();
  for (Kernel& kernel : step.kernels) kernel.origins = start.origins;
  return step;
}

}  // namespace

KernelGraph optimise(const ir::Graph& graph, const Options& options) {
  const auto show = [&](std::string_view stage, const auto& result) {
    if (options.debugging.observer) options.debugging.observer(stage, to_string(result));
  };
  auto [simplified, stored] = restructure(simplify(with_integer_products(graph, options.byte_products)));
  show("simplify", simplified);
  KernelGraph optimised{.inputs = graph.inputs, .results = computed_results(simplified)};
  const std::vector<Tensor> roots = plainly_stored(optimised.results);
  const std::unordered_set<Tensor> plain(roots.begin(), roots.end());
  stored.insert(stored.end(), roots.begin(), roots.end());
  optimised.kernels = options.debugging.unoptimised
                          ? fuse(ir::topological_order(roots), options.most_buffers, nullptr)
                          : fuse(stored, options.most_buffers, options.attention_fits);
  name_inner_kernels(optimised.kernels);
  split_attention_of_few_queries(optimised.kernels);
  skip_repeats(optimised.kernels, plain);
  skip_unread(optimised.kernels, plain);
  if (!options.debugging.unoptimised) {
    absorb_attention_operands(optimised.kernels, plain, options.most_buffers);
    separate_gates(optimised.kernels);
  }
  show("fuse", optimised);
  const NarrowingRules rules{options.float32_may_narrow,
                             {simplified.kept_wide.begin(), simplified.kept_wide.end()},
                             options.bindings};
  choose_types(optimised.kernels, plain, rules, optimised.storage);
  show("narrow", optimised);
  choose_layouts(optimised.kernels, plain, optimised.storage);
  if (!options.debugging.unoptimised)
    make_prologues(optimised.kernels, plain, optimised.storage, options.most_buffers, options.prologue_bytes);
  show("layout", optimised);
  for (const Kernel& kernel : optimised.kernels) {
    if (kernel.output.as<ir::Recur>() == nullptr) continue;
    const bool is_kept_wide = rules.kept_wide.contains(kernel.output);
    optimised.steps.emplace(kernel.output,
                            std::make_shared<KernelGraph>(optimise_step(kernel, is_kept_wide, options)));
  }
  return optimised;
}

}  // namespace pumice::passes
