#include "schedule/loops.hpp"

#include <algorithm>
#include <bit>
#include <ranges>

#include "passes/view.hpp"
#include "schedule/windows.hpp"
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
/// Enough to unroll a whole split of a norm, whose second loop then finds its elements in registers.
constexpr int64_t kUnrolledInASplit = 16;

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
  if (mapping.cluster_size == 1) return kShortLoop;
  return std::max(8 * kWidestVector / std::max(mapping.vector_width, kWidestVector) / mapping.rows, 1);
}

void limit_unrolling(const PerformanceModel& model, LoopMapping& mapping) {
  const int64_t most = model.most_unrolled_iterations;
  // A cluster's shuffles fix the subgroup size, so the driver cannot gain registers by choosing a smaller
  // one.
  mapping.most_unrolled_iterations =
      std::min(mapping.most_unrolled_iterations, mapping.cluster_size > 1 ? most / 2 : most);
  mapping.driver_may_unroll = false;
}

/// A norm loads more bytes of statistics and weights for each channel than of the image. Returns an outer
/// axis along which neighbouring points of an elementwise kernel would share such loads.
std::optional<Expr> axis_with_shared_operands(const Kernel& kernel) {
  constexpr int kFewestOperands = 3;
  if (!is_elementwise(kernel) || !kernel.vector_axis) return std::nullopt;
  for (const Expr& axis : std::views::reverse(kernel.outer)) {
    if (axis == kernel.vector_axis || axis[0].bounds().high <= kCoarsening) continue;
    const auto is_shared = [&](const Expr& load) {
      return (load.axes() & kernel.vector_axis->axes()) != 0 && (load.axes() & axis.axes()) == 0;
    };
    const std::vector<Expr> loads = expr::loads_in(kernel.value);
    const auto shared = std::ranges::count_if(loads, is_shared);
    return shared >= kFewestOperands && shared * 2 > std::ssize(loads) ? std::optional(axis) : std::nullopt;
  }
  return std::nullopt;
}

/// A kernel that changes the layout loads or stores single elements, far apart. Returns the outer axis along
/// which those are contiguous, so that an invocation can transpose a block in its registers.
std::optional<Expr> axis_to_transpose(const Kernel& kernel, const passes::StorageMap& storage) {
  if (!is_elementwise(kernel) || !kernel.vector_axis || (*kernel.vector_axis)[0].bounds().low < kWidestVector)
    return std::nullopt;
  std::vector<Expr> accesses = loads_of(kernel);
  accesses.push_back(kernel.output(kernel.output_index));
  std::erase_if(accesses, [&](const Expr& access) {
    return access.axes() != passes::axes_in(kernel.outer) ||
           storage.is_contiguous(access, *kernel.vector_axis);
  });
  for (const Expr& axis : kernel.outer) {
    const auto is_contiguous = [&](const Expr& access) { return storage.is_contiguous(access, axis); };
    if ((axis[0] % kCoarsening).as_int() == 0 && std::ranges::any_of(accesses, is_contiguous)) return axis;
  }
  return std::nullopt;
}

/// For a kernel without an inner loop, or with a very short one.
LoopMapping single_invocations(const Kernel& kernel, const Expr& points, const Context& context) {
  constexpr int kFewestRegisters = 96;
  const int registers = context.device.cores.registers_per_invocation;
  const bool is_dynamic = !points.as_int();
  // With dynamic sizes, each load of a Winograd transform needs registers for its own address.
  constexpr int kSmallRegisterBudget = 128;
  const bool may_spill =
      context.model.most_unrolled_iterations > 0 && is_dynamic && registers <= kSmallRegisterBudget;
  if (const auto axis = may_spill ? std::nullopt : axis_with_shared_loads(kernel)) return {1, axis};
  const bool has_points_to_spare =
      example_value(points) >= int64_t{context.cores} * kWorkgroupSize * kCoarsening * 2;
  if (!has_points_to_spare || registers < kFewestRegisters || may_spill) return {1};
  if (const auto axis = axis_to_transpose(kernel, context.storage)) return {1, axis};
  return {1, axis_with_shared_operands(kernel)};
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

/// The largest workgroup that is worth having, up to `wanted`.
int workgroup_size_up_to(int wanted, const Context& context) {
  if (context.model.minimises_compile_time) return kWorkgroupSize;
  return static_cast<int>(
      std::bit_floor<uint64_t>(std::min<int64_t>(wanted, context.device.limits.workgroup_size)));
}

/// One cluster in each workgroup. A row of a fixed length gets as many invocations as let it stay in their
/// registers, so that a norm or a softmax reads it only once.
LoopMapping whole_workgroup(const Kernel& kernel, const Expr& iterations, const Context& context) {
  constexpr int kLargest = 512;
  const int64_t wanted =
      as_matmul(kernel) ? 0 : iterations.as_int().value_or(0) / most_unrolled_iterations({kWorkgroupSize});
  const int size = workgroup_size_up_to(
      static_cast<int>(std::bit_ceil<uint64_t>(std::clamp<int64_t>(wanted, kWorkgroupSize, kLargest))),
      context);
  return {.cluster_size = size, .workgroup_size = size};
}

/// A larger cluster shortens each invocation's loop, but its partial results must be combined. So it pays
/// only if the loop is long, or if there are too few points to fill the device. `points` and `iterations`
/// count vectors.
std::vector<LoopChoice> cluster_choices(const Kernel& kernel, const Expr& points, const Expr& iterations,
                                        const Context& context) {
  const Expr always = expr::boolean(true);
  const int cores = context.cores;
  const int filling = cores * kWorkgroupSize;
  if (iterations.bounds().high <= 4) return {{always, single_invocations(kernel, points, context)}};
  if (is_vector_axis_among(kernel, kernel.inner)) {
    if (const auto mapping = gemv_by_several_columns(kernel, points, iterations, cores))
      return {{always, *mapping}};
    int small = static_cast<int>(std::bit_floor<uint64_t>(std::min<int64_t>(iterations.bounds().high, 32)));
    // With 32, half of the cluster would be idle in the last of these few iterations.
    if (iterations.as_int() < 128 && (iterations % 32).as_int() == 16) small = 16;
    // A small cluster would have to read a long row from memory again for each of its loops.
    const bool rereads_long_row = stores_rows(kernel) && iterations.as_int() > 16 * small;
    return {{less_equal(iterations, 128) ||
                 (less_equal(filling * 4, points * small) && expr::boolean(!rereads_long_row)),
             {small}},
            {always, whole_workgroup(kernel, iterations, context)}};
  }
  // In a GEMV whose weights are contiguous along N, a workgroup needs at least two clusters side by side.
  // Otherwise it would use only a part of each memory transaction.
  if (as_matmul(kernel))
    return {{less_equal(iterations, 64) || less_equal(filling * 4, points * 16), {16}},
            {always, {kWorkgroupSize / 2}}};
  // The clusters of a split lie side by side, so that together they read whole cache lines.
  if (kernel.split && kernel.vector_axis) {
    constexpr int kClusters = 16;
    const int size = workgroup_size_up_to(256, context);
    return {{always, {.cluster_size = size / kClusters, .workgroup_size = size}}};
  }
  const bool leaves_cores_idle =
      points.as_int().value_or(INT32_MAX) * 16 <= filling && iterations.bounds().high > 8;
  const Expr is_short =
      has_costly_terms(kernel) || leaves_cores_idle
          ? less_equal(iterations, 4) || (less_equal(filling * 4, points) && less_equal(iterations, 128))
          : less_equal(iterations, kShortLoop) ||
                (less_equal(filling, points) && less_equal(iterations, 128));
  const Expr suits_small_cluster =
      less_equal(iterations, 128) || (less_equal(iterations, 1024) && less_equal(filling, points * 32));
  return {{is_short, {1}},
          {suits_small_cluster, {16}},
          {always,
           kernel.vector_axis ? LoopMapping{kWorkgroupSize} : whole_workgroup(kernel, iterations, context)}};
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

/// A small kernel's time is that of one invocation, which reduces all the components of its vector in turn.
bool leaves_cores_idle_with_wide_vectors(const Kernel& kernel, const Context& context) {
  const int64_t filling = int64_t{context.cores} * kWorkgroupSize * kWidestVector;
  return !kernel.inner.empty() && !as_matmul(kernel) && is_vector_axis_among(kernel, kernel.outer) &&
         example_value(count_of(kernel.outer)) < filling;
}

Summary summary_of(const Kernel& kernel, const LoopMapping& mapping) {
  const int points = mapping.rows * (mapping.coarsened_axis ? mapping.coarsening : 1);
  return {
      "loops",
      {count_of(kernel.outer), kernel.split ? kernel.split->length : count_of(kernel.inner)},
      text("in clusters of {}{}{}", mapping.cluster_size, points > 1 ? text(", {} points each", points) : "",
           mapping.written_out_axes.empty() ? "" : ", row by row")};
}

}  // namespace

Candidates loop_candidates(const Kernel& kernel, const Context& context,
                           const std::optional<Expr>& row_axis) {
  const int rows = row_axis ? rows_per_cluster(*row_axis, context) : 1;
  const int width =
      leaves_cores_idle_with_wide_vectors(kernel, context)
          ? LoopMapping().vector_width
          : std::min(vector_width_of(kernel, context.storage), widest_vector_for(rows, context));
  const LinearIndex inner = index_over(kernel, kernel.inner, width);
  const Expr iterations = kernel.split ? kernel.split->length / inner.width() : inner.vectors();
  const Expr points =
      index_over(kernel, mapped_outer_axes(kernel, {.row_axis = row_axis, .rows = rows}), width).vectors();
  Candidates candidates;
  const auto add = [&](const Expr& condition, const LoopMapping& mapping) {
    candidates.push_back({condition,
                          {{kernel, mapping, context.device.features, summary_of(kernel, mapping),
                            prologue_mapping_of(kernel, mapping.workgroup_size, context.storage)}}});
  };
  if (const auto tile = row_axis ? std::nullopt : window_tile_of(kernel, width, context);
      tile && tile->condition.as_int() != 0) {
    // Loops without the tile are far too slow for a grouped convolution, so it has no use for them.
    add(as_matmul(kernel) ? expr::boolean(true) : tile->condition, tile->mapping);
    if (expr::proven(candidates.back().condition)) return candidates;
  }
  for (auto& [condition, mapping] : cluster_choices(kernel, points, iterations, context)) {
    if (condition.as_int() == 0) continue;
    mapping.vector_width = width;
    mapping.row_axis = row_axis;
    mapping.rows = rows;
    mapping.most_unrolled_iterations = kernel.split ? kUnrolledInASplit : most_unrolled_iterations(mapping);
    if (context.model.most_unrolled_iterations > 0) limit_unrolling(context.model, mapping);
    // The sums of a group of columns must meet in one invocation, as a vector or else as neighbours.
    if (column_groups_of(kernel) != nullptr && is_vector_axis_among(kernel, kernel.inner))
      mapping.coarsened_axis = as_matmul(kernel).value().n.back();
    if (kernel.prologue && !context.model.minimises_compile_time)
      mapping.workgroup_size = workgroup_size_with_prologue(kernel, mapping, context);
    add(condition, mapping);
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
  return unused_axis(kernel, expr::ceil_div(mapping.coarsened_axis.value()[0], mapping.coarsening));
}

Expr row_group_axis_of(const LoopMapping& mapping) {
  const Expr& axis = mapping.row_axis.value();
  return expr::axis(static_cast<int>(axis.payload().integer), expr::ceil_div(axis[0], mapping.rows));
}

ir::Indices mapped_inner_axes(const Kernel& kernel, const LoopMapping& mapping) {
  ir::Indices axes = kernel.inner;
  for (const Expr& axis : mapping.written_out_axes) std::erase(axes, axis);
  return axes;
}

ir::Indices mapped_outer_axes(const Kernel& kernel, const LoopMapping& mapping) {
  ir::Indices axes = kernel.outer;
  // Groups of rows come last, so that the clusters which read the same weights run at the same time.
  if (mapping.row_axis) {
    std::erase(axes, *mapping.row_axis);
    axes.push_back(row_group_axis_of(mapping));
  }
  if (mapping.coarsened_axis)
    std::ranges::replace(axes, *mapping.coarsened_axis, coarse_axis_of(kernel, mapping));
  return passes::without_unit_axes(axes);
}

}  // namespace pumice::schedule
