#include "schedule/loops.hpp"

#include <algorithm>
#include <bit>
#include <ranges>

#include "passes/view.hpp"
#include "schedule/winograd.hpp"
#include "support/element_type.hpp"
#include "support/format.hpp"

namespace pumice::schedule {
namespace {

using passes::count_of;

constexpr int kWidestVector = 8;
constexpr int kWorkgroupSize = LoopMapping().workgroup_size;
constexpr int kCoarsening = LoopMapping::kCoarsening;
static_assert(kCoarsening == passes::ColumnGroups::kSize);
/// An invocation runs an inner loop of up to this many iterations by itself, even if that leaves the device
/// partly idle.
constexpr int64_t kShortLoop = 32;

struct LoopChoice {
  Expr condition;
  LoopMapping mapping;
};

bool is_vector_axis_among(const Kernel& kernel, const ir::Indices& axes) {
  return std::ranges::count(axes, kernel.vector_axis) > 0;
}

/// A vector is wide enough that one store writes 16 bytes. In a GEMV along K it is wide enough that one load
/// reads a whole word of 4-bit weights, or two if K is long, which also halves the loads of their scales.
int vector_width_of(const Kernel& kernel, const passes::StorageMap& storage) {
  if (!kernel.vector_axis) return 4;
  const bool fills_vectors = ((*kernel.vector_axis)[0] % kWidestVector).as_int() == 0;
  if (as_matmul(kernel) && is_vector_axis_among(kernel, kernel.inner)) {
    constexpr int kQuantisedWidth = 16;
    const Expr& length = (*kernel.vector_axis)[0];
    const bool is_long = (length % kQuantisedWidth).as_int() == 0 && length.as_int() >= kQuantisedWidth * 32;
    if (is_long && std::ranges::any_of(operand_loads(kernel), passes::is_quantised_weight, &Tensor::read_by))
      return kQuantisedWidth;
    return fills_vectors ? kWidestVector : 4;
  }
  if (!is_16_bit_float(storage.of(kernel.output).type)) return 4;
  return fills_vectors || can_store_into_padding(kernel, storage, kWidestVector) ? kWidestVector : 4;
}

int64_t most_unrolled_iterations(const LoopMapping& mapping) {
  if (mapping.cluster_size > 1)
    return std::max(8 * kWidestVector / std::max(mapping.vector_width, kWidestVector) / mapping.rows, 1);
  // Coarsening saves loads only if the driver sees that neighbouring windows read the same elements.
  return mapping.coarsened_axis ? INT32_MAX : kShortLoop;
}

/// Whether the first reduction reads a window that moves along this outer axis.
bool slides_along(const Kernel& kernel, const Expr& axis) {
  const auto slides = [&](const Expr& index) {
    return (index.axes() & axis.axes()) != 0 && (index.axes() & passes::axes_in(kernel.inner)) != 0;
  };
  const std::vector<passes::Reduction> reductions = reductions_of(kernel);
  return !reductions.empty() &&
         std::ranges::any_of(expr::loads_in(reductions.front().term),
                             [&](const Expr& load) { return std::ranges::any_of(load.operands(), slides); });
}

void limit_unrolling(const Kernel& kernel, const Expr& iterations, const Context& context,
                     LoopMapping& mapping) {
  const int64_t most = context.model.most_unrolled_iterations;
  // A cluster's shuffles fix the subgroup size, so the driver cannot gain registers by choosing a smaller
  // one.
  mapping.most_unrolled_iterations =
      std::min(mapping.most_unrolled_iterations, mapping.cluster_size > 1 ? most / 2 : most);
  mapping.driver_may_unroll = false;
  // A window that stays a loop shares no loads with its neighbours. With dynamic sizes the driver may fail to
  // see which are shared, and then needs a register for every element of every window.
  constexpr int kSmallRegisterBudget = 128;
  const bool may_spill = !count_of(kernel.outer).as_int() &&
                         context.device.cores.registers_per_invocation <= kSmallRegisterBudget;
  // A window that slides along the vector axis loads its elements singly, each with an address of its own.
  const bool loads_singly = kernel.vector_axis && slides_along(kernel, *kernel.vector_axis);
  if (mapping.cluster_size == 1 && (iterations.bounds().high > most || may_spill || loads_singly))
    mapping.coarsened_axis.reset();
}

/// For pooling and depthwise convolution: the last outer axis along which a small window slides, other than
/// the vector axis.
std::optional<Expr> sliding_axis_of(const Kernel& kernel) {
  constexpr int64_t kLargestWindow = 49;
  const std::vector<passes::Reduction> reductions = reductions_of(kernel);
  if (reductions.size() != 1 || count_of(kernel.inner).bounds().high > kLargestWindow ||
      !is_vector_axis_among(kernel, kernel.outer))
    return std::nullopt;
  for (const Expr& axis : std::views::reverse(kernel.outer)) {
    if (axis != kernel.vector_axis && axis[0].bounds().high > kCoarsening && slides_along(kernel, axis))
      return axis;
  }
  return std::nullopt;
}

/// Lets each cluster of a GEMV compute several columns, which then share the loads of the input vector.
/// Returns nothing unless N and K are fixed and there are still enough clusters to fill the device.
std::optional<LoopMapping> gemv_by_several_columns(const Kernel& kernel, const Expr& points,
                                                   const Expr& iterations, int cores) {
  constexpr int kSmallCluster = 32;
  const auto axes = as_matmul(kernel);
  if (!axes || !count_of(axes->n).as_int() || iterations.as_int() < kSmallCluster ||
      axes->n.back()[0].as_int() < 2 * kCoarsening)
    return std::nullopt;
  const int64_t clusters = example_value(points) / kCoarsening;
  const int64_t filling = int64_t{cores} * kWorkgroupSize;
  const int size = iterations.as_int() <= kWorkgroupSize || clusters * kSmallCluster >= 2 * filling
                       ? kSmallCluster
                       : kWorkgroupSize;
  return clusters * size >= filling ? std::optional(LoopMapping{size, axes->n.back()}) : std::nullopt;
}

/// Whether even a short inner loop takes one invocation far longer than a cluster's shuffles would, as when
/// each iteration is a binary search or compares two boxes, or when several reductions wait for each other.
bool has_costly_terms(const Kernel& kernel) {
  constexpr size_t kFewestLoads = 8;
  const auto is_costly = [](const passes::Reduction& reduction) {
    return expr::loads_in(reduction.term).size() >= kFewestLoads;
  };
  constexpr size_t kFewestReductions = 3;
  const std::vector<passes::Reduction> reductions = reductions_of(kernel);
  return reductions.size() >= kFewestReductions || std::ranges::any_of(reductions, is_costly);
}

/// A larger cluster shortens each invocation's loop, but its partial results must be combined. So it pays
/// only if the loop is long, or if there are too few points to fill the device. `points` and `iterations`
/// count vectors.
std::vector<LoopChoice> cluster_choices(const Kernel& kernel, const Expr& points, const Expr& iterations,
                                        int cores) {
  const Expr always = expr::boolean(true);
  const int filling = cores * kWorkgroupSize;
  if (iterations.bounds().high <= 4) return {{always, {1, axis_with_shared_loads(kernel)}}};
  if (is_vector_axis_among(kernel, kernel.inner)) {
    if (const auto mapping = gemv_by_several_columns(kernel, points, iterations, cores))
      return {{always, *mapping}};
    int small = static_cast<int>(std::bit_floor<uint64_t>(std::min<int64_t>(iterations.bounds().high, 32)));
    // With 32, half of the cluster would be idle in the last of these few iterations.
    if (iterations.as_int() < 128 && (iterations % 32).as_int() == 16) small = 16;
    return {{less_equal(iterations, 128) || less_equal(filling * 4, points * small), {small}},
            {always, {kWorkgroupSize}}};
  }
  // In a GEMV whose weights are contiguous along N, a workgroup needs at least two clusters side by side.
  // Otherwise it would use only a part of each memory transaction.
  if (as_matmul(kernel))
    return {{less_equal(iterations, 64) || less_equal(filling * 4, points * 16), {16}},
            {always, {kWorkgroupSize / 2}}};
  const std::optional<Expr> sliding_axis = sliding_axis_of(kernel);
  if (!sliding_axis && has_costly_terms(kernel)) {
    return {
        {less_equal(iterations, 4) || (less_equal(filling * 4, points) && less_equal(iterations, 128)), {1}},
        {less_equal(iterations, 1024), {16}},
        {always, {kWorkgroupSize}}};
  }
  return {{sliding_axis ? less_equal(filling * kCoarsening * 2, points) : !always, {1, sliding_axis}},
          {less_equal(iterations, kShortLoop) || (less_equal(filling, points) && less_equal(iterations, 128)),
           {1}},
          {less_equal(iterations, 1024), {16}},
          {always, {kWorkgroupSize}}};
}

/// Every workgroup repeats the prologue, so there should be few of them. This makes them as large as it can
/// while most cores still get one.
int workgroup_size_with_prologue(const Kernel& kernel, const LoopMapping& mapping, const Context& context) {
  constexpr int64_t kLargest = 512;
  const Expr clusters =
      index_over(kernel, mapped_outer_axes(kernel, mapping), mapping.vector_width).vectors();
  const int64_t for_each_core = example_value(clusters) * mapping.cluster_size * 9 / 8 / context.cores;
  return static_cast<int>(std::bit_floor<uint64_t>(std::clamp<int64_t>(
      for_each_core, kWorkgroupSize, std::min(kLargest, context.device.limits.workgroup_size))));
}

/// Each row needs registers for its vector of A, and for its accumulators.
int rows_per_cluster(const Expr& row_axis, const Context& context) {
  constexpr int kRegistersForFourRows = 160;
  const int most = context.device.cores.registers_per_invocation >= kRegistersForFourRows ? 4 : 2;
  return static_cast<int>(std::clamp<int64_t>(example_value(row_axis[0]), 2, most));
}

/// The rows of a cluster hold their vectors of A at the same time.
int widest_vector_for(int rows, const Context& context) {
  constexpr int kRegistersForWideRows = 112;
  const bool is_tight = rows > 1 && context.device.cores.registers_per_invocation < kRegistersForWideRows;
  return is_tight ? kWidestVector : INT32_MAX;
}

Summary summary_of(const Kernel& kernel, const LoopMapping& mapping) {
  const int points = mapping.rows * (mapping.coarsened_axis ? kCoarsening : 1);
  return {
      "loops",
      {count_of(kernel.outer), kernel.split ? kernel.split->length : count_of(kernel.inner)},
      text("in clusters of {}{}", mapping.cluster_size, points > 1 ? text(", {} points each", points) : "")};
}

}  // namespace

Candidates loop_candidates(const Kernel& kernel, const Context& context,
                           const std::optional<Expr>& row_axis) {
  const int rows = row_axis ? rows_per_cluster(*row_axis, context) : 1;
  const int width = std::min(vector_width_of(kernel, context.storage), widest_vector_for(rows, context));
  const LinearIndex inner = index_over(kernel, kernel.inner, width);
  const Expr iterations = kernel.split ? kernel.split->length / inner.width() : inner.vectors();
  const Expr points =
      index_over(kernel, mapped_outer_axes(kernel, {.row_axis = row_axis, .rows = rows}), width).vectors();
  Candidates candidates;
  for (auto& [condition, mapping] : cluster_choices(kernel, points, iterations, context.cores)) {
    if (condition.as_int() == 0) continue;
    mapping.vector_width = width;
    mapping.row_axis = row_axis;
    mapping.rows = rows;
    mapping.most_unrolled_iterations = most_unrolled_iterations(mapping);
    if (context.model.most_unrolled_iterations > 0) limit_unrolling(kernel, iterations, context, mapping);
    // The sums of a group of columns must meet in one invocation, as a vector or else as neighbours.
    if (column_groups_of(kernel) != nullptr && is_vector_axis_among(kernel, kernel.inner))
      mapping.coarsened_axis = as_matmul(kernel).value().n.back();
    if (kernel.prologue && !context.model.minimises_compile_time)
      mapping.workgroup_size = workgroup_size_with_prologue(kernel, mapping, context);
    candidates.push_back({condition,
                          {{kernel, mapping, context.device.features, summary_of(kernel, mapping),
                            prologue_mapping_of(kernel, mapping.workgroup_size, context.storage)}}});
    if (expr::proven(condition)) break;
  }
  return candidates;
}

std::optional<LoopMapping> prologue_mapping_of(const Kernel& kernel, int workgroup_size,
                                               const passes::StorageMap& storage) {
  if (!kernel.prologue) return std::nullopt;
  const auto rows = std::bit_ceil<uint64_t>(count_of(kernel.prologue->outer).as_int().value());
  LoopMapping mapping{.cluster_size = workgroup_size / static_cast<int>(rows),
                      .workgroup_size = workgroup_size,
                      .vector_width = vector_width_of(*kernel.prologue, storage)};
  mapping.most_unrolled_iterations = most_unrolled_iterations(mapping);
  return mapping;
}

Expr coarse_axis_of(const Kernel& kernel, const LoopMapping& mapping) {
  return unused_axis(kernel, expr::ceil_div(mapping.coarsened_axis.value()[0], kCoarsening));
}

Expr row_group_axis_of(const LoopMapping& mapping) {
  const Expr& axis = mapping.row_axis.value();
  return expr::axis(static_cast<int>(axis.payload().integer), expr::ceil_div(axis[0], mapping.rows));
}

ir::Indices mapped_outer_axes(const Kernel& kernel, const LoopMapping& mapping) {
  ir::Indices axes = kernel.outer;
  // Groups of rows come last, so that the clusters which read the same weights run at the same time.
  if (mapping.row_axis) {
    std::erase(axes, *mapping.row_axis);
    axes = passes::without_unit_axes(ir::joined({axes, {row_group_axis_of(mapping)}}));
  }
  if (mapping.coarsened_axis)
    std::ranges::replace(axes, *mapping.coarsened_axis, coarse_axis_of(kernel, mapping));
  return axes;
}

}  // namespace pumice::schedule
