#include "schedule/long_reductions.hpp"

#include <algorithm>

#include "schedule/moments.hpp"
#include "support/element_type.hpp"
#include "support/format.hpp"
#include "support/rounding.hpp"

namespace pumice::schedule {
namespace {

using passes::count_of;

/// Recognises a group norm's statistics on a channels-last tensor: the index along the load's innermost axis
/// runs through the channels of one group, and the other indices through the pixels.
std::optional<Channels> channels_in(const Expr& load, const Kernel& kernel,
                                    const passes::StorageMap& storage) {
  const Tensor tensor = Tensor::read_by(load);
  const size_t innermost = storage.of(tensor).innermost.value_or(tensor.rank() - 1);
  const Expr& index = load[innermost];
  const auto is_in_index = [&](const Expr& axis) { return (index.axes() & axis.axes()) != 0; };
  const auto group = std::ranges::find_if(kernel.outer, is_in_index);
  const auto axis = std::ranges::find_if(kernel.inner, is_in_index);
  if (axis == kernel.inner.end()) return std::nullopt;
  const bool has_groups = group != kernel.outer.end();
  const int64_t per_group = (tensor.shape()[innermost] / (has_groups ? (*group)[0] : 1)).as_int().value_or(0);
  if (per_group <= 1 || ((*axis)[0] % per_group).as_int() != 0) return std::nullopt;
  const Channels channels{*axis, per_group, has_groups ? std::optional(*group) : std::nullopt};
  // Without groups, a last axis is read in whole vectors as it is.
  const bool is_contiguous = !has_groups && *axis == kernel.inner.back() && index == *axis;
  const Expr expected = (channels.group_axis.value_or(0) * per_group) + (*axis / ((*axis)[0] / per_group));
  return index == expected && !is_contiguous ? std::optional(channels) : std::nullopt;
}

/// A load that gives each result elements of its own. If the results shared them, as in a table of distances,
/// their partial results could take far more memory than the tensor.
std::optional<Expr> load_of_own_elements(const Kernel& kernel) {
  const ir::Indices axes = ir::joined({kernel.outer, kernel.inner});
  for (const Expr& load : expr::loads_in(expressions_of(kernel.body))) {
    if ((passes::axes_in(axes) & ~load.axes()) == 0 && !load.operands().empty() &&
        example_value(Tensor::read_by(load).size()) >= example_value(count_of(axes)))
      return load;
  }
  return std::nullopt;
}

/// Splits a loop of so many iterations. A short one gets a single split without idle iterations.
SplitPlan plan_over(const Expr& iterations, int64_t length) {
  constexpr int64_t kWholeVectors = 32;
  if (const auto fixed = iterations.as_int())
    length = std::min(length, units_for(std::max<int64_t>(*fixed, 1), kWholeVectors) * kWholeVectors);
  return {expr::ceil_div(iterations, length), length};
}

/// The outputs of the kernels that compute a variance, and of those that compute its mean.
std::unordered_set<Tensor> outputs_of_norms(const std::vector<Kernel>& kernels) {
  std::unordered_set<Tensor> outputs;
  for (const Kernel& kernel : kernels) {
    if (kernel.as<passes::Loops>() == nullptr || is_elementwise(kernel)) continue;
    if (const auto deviation = deviation_in(reductions_of(kernel).back(), kernel)) {
      outputs.insert(kernel.output);
      outputs.merge(passes::tensors_in(expr::loads_in((*deviation)[1])));
    }
  }
  return outputs;
}

/// Returns nothing if the kernel is better left whole.
std::optional<SplitPlan> plan_for(const Kernel& kernel, bool is_of_a_norm, const Context& context) {
  const PerformanceModel& model = context.model;
  if (kernel.as<passes::Loops>() == nullptr || is_elementwise(kernel)) return std::nullopt;
  // A kernel that stores rows will read one more tensor for each of its reductions.
  const size_t tensors = stores_rows(kernel)
                             ? passes::tensors_in(loads_of(kernel)).size() + reductions_of(kernel).size() + 1
                             : tensors_of_merge(kernel);
  if (tensors > context.most_tensors) return std::nullopt;
  const int64_t iterations = example_value(count_of(kernel.inner));
  const int64_t length = model.iterations_per_split;
  const std::optional<Expr> image = load_of_own_elements(kernel);
  if (image && iterations >= model.fewest_iterations_to_split_by_channel) {
    constexpr int64_t kFewestPixels = 16;
    const std::optional<Channels> channels = channels_in(*image, kernel, context.storage);
    if (channels && iterations >= channels->per_group * kFewestPixels) {
      SplitPlan plan = plan_over(count_of(kernel.inner) / channels->per_group, length);
      plan.channels = channels;
      return plan;
    }
  }
  // If the vectors lie across the results, as in a channels-last instance norm, a workgroup needs several
  // vectors side by side to read whole cache lines. That leaves few workgroups, even for many results.
  const bool is_across = std::ranges::count(kernel.outer, kernel.vector_axis) > 0;
  // Splitting a norm saves a pass over its tensor, unless one kernel has a whole row in its caches.
  const bool saves_a_pass = is_of_a_norm && !stores_rows(kernel);
  if (iterations < (is_across || saves_a_pass ? model.fewest_iterations_to_split_by_channel
                                              : model.fewest_iterations_to_split))
    return std::nullopt;
  const bool gains_with_many_results = image && (is_of_a_norm || (is_across && !stores_rows(kernel)));
  if (example_value(count_of(kernel.outer)) > 2 * context.cores && !gains_with_many_results)
    return std::nullopt;
  // The shader may pad the last inner axis to whole vectors, and the splits must cover that padding too.
  return plan_over(LinearIndex(kernel.inner, 1, LoopMapping().vector_width).elements(),
                   is_across ? length : length * 8);
}

/// Follows a reduction's result for as long as the kernel uses it in just one way that is the same for the
/// whole row, as in 1 / sqrt(sum / count + epsilon). Returns the last such expression.
Expr total_made_of(const Expr& result, const Kernel& kernel) {
  const std::vector<Expr> roots = expressions_of(kernel);
  const std::vector<Expr> nodes = expr::nodes_of(roots);
  for (Expr total = result;;) {
    std::vector<Expr> users;
    std::ranges::copy_if(nodes, std::back_inserter(users),
                         [&](const Expr& node) { return std::ranges::count(node.operands(), total) > 0; });
    const auto is_known = [&](const Expr& operand) { return operand == total || operand.is_dimension(); };
    if (users.size() != 1 || std::ranges::count(roots, total) > 0 || !is_float(users.front().type()) ||
        users.front().op() == expr::Op::load || users.front().op() == expr::Op::bit_cast ||
        bit_size(users.front().type().element) < 16 ||
        !std::ranges::all_of(users.front().operands(), is_known))
      return total;
    total = users.front();
  }
}

struct PlannedKernel {
  Kernel kernel;
  std::optional<SplitPlan> plan;
};

/// For a kernel that stores whole rows, as a softmax does. Each of its reductions becomes a kernel that
/// stores one total for each row, and what is left is elementwise.
void add_totals_and_rest(Kernel kernel, const SplitPlan& plan, std::vector<PlannedKernel>& kernels) {
  for (size_t i = 0; i < reductions_of(kernel).size(); ++i) {
    const passes::Reduction reduction = reductions_of(kernel)[i];
    const Expr total = total_made_of(reduction.result, kernel);
    const ElementType type = accumulator_type(total.type());
    Kernel single = kernel;
    single.body = passes::Loops{{reduction}};
    single.output = scratch_for(kernel, text("totals {}", i), type, passes::extents_of(kernel.outer));
    single.output_index = kernel.outer;
    single.value = expr::cast(type, total);
    expr::Rewriter load_total = at_point({{total, expr::cast(total.type(), single.output(kernel.outer))}});
    rewrite_all(kernel, load_total);
    kernels.push_back({std::move(single), plan});
  }
  kernels.push_back({epilogue_of(kernel, kernel.value), std::nullopt});
}

}  // namespace

void split_long_reductions(passes::KernelGraph& graph, const Context& context) {
  std::vector<PlannedKernel> planned;
  const std::unordered_set<Tensor> of_norms = outputs_of_norms(graph.kernels);
  for (Kernel& kernel : graph.kernels) {
    std::optional<SplitPlan> plan = plan_for(kernel, of_norms.contains(kernel.output), context);
    if (plan && stores_rows(kernel)) {
      add_totals_and_rest(std::move(kernel), *plan, planned);
    } else {
      planned.push_back({std::move(kernel), std::move(plan)});
    }
  }

  std::vector<std::vector<Kernel>> replacements(planned.size());
  // The positions of the split kernels that a later variance may take as its mean.
  std::unordered_map<Tensor, size_t> possible_means;
  const auto split_with_mean = [&](const Kernel& variance, const SplitPlan& plan) -> std::optional<Kernel> {
    for (const Expr& load : loads_of(variance)) {
      const auto mean = possible_means.find(Tensor::read_by(load));
      if (mean == possible_means.end()) continue;
      auto moments = split_moments(planned[mean->second].kernel, variance, plan, context.storage);
      if (!moments) continue;
      replacements[mean->second] = {std::move(moments->partial), std::move(moments->mean)};
      possible_means.erase(mean);
      return std::move(moments->variance);
    }
    return std::nullopt;
  };
  for (size_t i = 0; i < planned.size(); ++i) {
    auto& [kernel, plan] = planned[i];
    if (!plan) {
      replacements[i].push_back(std::move(kernel));
    } else if (std::optional<Kernel> merge = split_with_mean(kernel, *plan)) {
      replacements[i].push_back(std::move(*merge));
    } else {
      auto [partial, plain_merge] = split_reduction(kernel, *plan, context.storage);
      replacements[i] = {std::move(partial), std::move(plain_merge)};
      possible_means.emplace(kernel.output, i);
    }
  }
  graph.kernels.clear();
  for (std::vector<Kernel>& kernels : replacements)
    std::ranges::move(kernels, std::back_inserter(graph.kernels));
}

}  // namespace pumice::schedule
