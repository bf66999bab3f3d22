#include "schedule/long_reductions.hpp"

#include <algorithm>

#include "schedule/split.hpp"
#include "support/format.hpp"

namespace pumice::schedule {
namespace {

using passes::count_of;

/// Recognises a group norm's statistics: one inner axis that a reshape has merged from several channels and
/// all the pixels of a stored [batch, channel, pixels...] tensor.
std::optional<Channels> channels_of(const Kernel& kernel) {
  if (kernel.inner.size() != 1) return std::nullopt;
  const Expr& axis = kernel.inner.front();
  for (const Expr& load : expr::loads_in(expressions_of(kernel.body))) {
    const ir::Shape shape = Tensor::read_by(load).shape();
    if (shape.size() <= 2 || (load[1].axes() & axis.axes()) == 0) continue;
    // The axis must run through the pixels as well. And each result must have elements of its own: if several
    // shared them, as in a table of distances, the partial results could take far more memory than the
    // tensor.
    const uint64_t pixel_axes = passes::axes_in({load.operands().begin() + 2, load.operands().end()});
    if ((pixel_axes & axis.axes()) == 0 || (passes::axes_in(kernel.outer) & ~load.axes()) != 0) continue;
    const Expr size = expr::product(std::span(shape).subspan(2));
    if ((axis[0] / size).as_int() <= 1 || (axis[0] % size).as_int() != 0 || size.as_int() == 1) continue;
    const auto group = std::ranges::find_if(
        kernel.outer, [&](const Expr& outer) { return (load[1].axes() & outer.axes()) != 0; });
    return Channels{size, group == kernel.outer.end() ? std::nullopt : std::optional(*group)};
  }
  return std::nullopt;
}

/// Returns nothing if the kernel is better left whole.
std::optional<SplitPlan> plan_for(const Kernel& kernel, const Context& context) {
  const PerformanceModel& model = context.model;
  if (kernel.as<passes::Loops>() == nullptr || is_elementwise(kernel)) return std::nullopt;
  // A kernel that stores rows will read one more tensor for each of its reductions.
  const size_t tensors = stores_rows(kernel)
                             ? passes::tensors_in(loads_of(kernel)).size() + reductions_of(kernel).size() + 1
                             : tensors_of_merge(kernel);
  if (tensors > context.most_tensors) return std::nullopt;
  const int64_t iterations = example_value(count_of(kernel.inner));
  const Expr length = model.iterations_per_split;
  if (iterations >= model.fewest_iterations_to_split_by_channel) {
    if (const auto channels = channels_of(kernel))
      return SplitPlan{expr::ceil_div(channels->size, length), length, channels};
  }
  // If the vectors lie across the results, as in an instance norm, a workgroup takes several results at once.
  const int results_per_workgroup = std::ranges::count(kernel.outer, kernel.vector_axis) > 0 ? 8 : 1;
  if (iterations * results_per_workgroup < model.fewest_iterations_to_split ||
      example_value(count_of(kernel.outer)) > 2 * context.cores)
    return std::nullopt;
  // The shader may pad the last inner axis to whole vectors, and the splits must cover that padding too.
  return SplitPlan{
      expr::ceil_div(LinearIndex(kernel.inner, 1, LoopMapping().vector_width).elements(), length), length};
}

void add_split(const Kernel& kernel, const SplitPlan& plan, const Context& context,
               std::vector<Kernel>& kernels) {
  auto [partial, merge] = split_reduction(kernel, plan, context.storage);
  kernels.push_back(std::move(partial));
  kernels.push_back(std::move(merge));
}

/// For a kernel that stores whole rows, as a softmax does. Each of its reductions becomes a split kernel that
/// stores one total for each row, and what is left is elementwise.
void add_split_rows(Kernel kernel, const SplitPlan& plan, const Context& context,
                    std::vector<Kernel>& kernels) {
  for (size_t i = 0; i < reductions_of(kernel).size(); ++i) {
    const passes::Reduction reduction = reductions_of(kernel)[i];
    const ElementType type = accumulator_type(reduction.result.type());
    Kernel single = kernel;
    single.body = passes::Loops{{reduction}};
    single.output = scratch_for(kernel, text("totals {}", i), type, passes::extents_of(kernel.outer));
    single.output_index = kernel.outer;
    single.value = expr::cast(type, reduction.result);
    add_split(single, plan, context, kernels);
    expr::Rewriter load_total =
        at_point({{reduction.result, expr::cast(reduction.result.type(), single.output(kernel.outer))}});
    rewrite_all(kernel, load_total);
  }
  kernels.push_back(epilogue_of(kernel, kernel.value));
}

}  // namespace

void split_long_reductions(passes::KernelGraph& graph, const Context& context) {
  std::vector<Kernel> kernels;
  for (Kernel& kernel : graph.kernels) {
    const std::optional<SplitPlan> plan = plan_for(kernel, context);
    if (!plan) {
      kernels.push_back(std::move(kernel));
    } else if (stores_rows(kernel)) {
      add_split_rows(std::move(kernel), *plan, context, kernels);
    } else {
      add_split(kernel, *plan, context, kernels);
    }
  }
  graph.kernels = std::move(kernels);
}

}  // namespace pumice::schedule
