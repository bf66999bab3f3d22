#include "schedule/windows.hpp"

#include <algorithm>
#include <ranges>

#include "passes/view.hpp"
#include "support/element_type.hpp"
#include "support/rounding.hpp"

namespace pumice::schedule {
namespace {

using passes::axes_in;
using passes::count_of;

constexpr int kNarrowVector = 4;

/// The loads of a window that moves along an outer axis.
struct Slide {
  Expr axis;
  /// The index with which the image is loaded along that axis, and the inner axes in that index.
  Expr index;
  ir::Indices taps;

  /// Returns nothing unless each step along the axis moves the window equally far.
  [[nodiscard]] std::optional<int64_t> stride() const {
    const Expr at_start = expr::substitute(index, axis, 0);
    const std::optional<int64_t> step = (expr::substitute(index, axis, 1) - at_start).as_int();
    return step > 0 && at_start + (axis * *step) == index ? step : std::nullopt;
  }
};

/// Returns nothing unless the windows of neighbouring points along `axis` can have elements in common.
std::optional<Slide> slide_along(const Kernel& kernel, const Expr& axis) {
  for (const Expr& load : expr::loads_in(reductions_of(kernel).front().term)) {
    for (const Expr& index : load.operands()) {
      const uint64_t taps = index.axes() & axes_in(kernel.inner);
      const auto uses_taps = [&](const Expr& each) { return (each.axes() & taps) != 0; };
      if ((index.axes() & axis.axes()) == 0 || std::ranges::count_if(load.operands(), uses_taps) != 1)
        continue;
      Slide slide{axis, index, {}};
      std::ranges::copy_if(kernel.inner, std::back_inserter(slide.taps), uses_taps);
      return slide;
    }
  }
  return std::nullopt;
}

/// The slide along the last outer axis that has one, other than the vector axis.
std::optional<Slide> last_slide_of(const Kernel& kernel) {
  if (reductions_of(kernel).size() != 1 || std::ranges::count(kernel.outer, kernel.vector_axis) == 0)
    return std::nullopt;
  const auto* sum = kernel.as<passes::Contraction>();
  for (const Expr& axis : std::views::reverse(kernel.outer)) {
    const bool moves_weights = sum != nullptr && (sum->b.axes() & axis.axes()) != 0;
    if (axis == kernel.vector_axis || moves_weights || axis[0].bounds().high <= LoopMapping::kCoarsening)
      continue;
    if (auto slide = slide_along(kernel, axis)) return slide;
  }
  return std::nullopt;
}

/// How many different indices the windows of so many neighbours have along the slide's axis.
int64_t columns_of(const Slide& slide, int neighbours) {
  const int64_t stride = slide.stride().value();
  std::unordered_set<Expr> columns;
  for (int64_t tap = 0; tap < count_of(slide.taps).as_int().value(); ++tap) {
    Point point{{slide.axis, 0}};
    LinearIndex(slide.taps).place(tap, 0, point);
    const Expr first = at_point(std::move(point))(slide.index);
    for (int neighbour = 0; neighbour < neighbours; ++neighbour) columns.insert(first + (neighbour * stride));
  }
  return std::ssize(columns);
}

/// The registers for the accumulators, and for all that one iteration loads.
int64_t registers_of(const Kernel& kernel, const Slide& slide, const LoopMapping& mapping,
                     const passes::StorageMap& storage) {
  int64_t bits = int64_t{32} * mapping.coarsening * mapping.vector_width;
  for (const Expr& load : expr::loads_in(reductions_of(kernel).front().term)) {
    const auto uses = [&](const Expr& axis) { return (load.axes() & axis.axes()) != 0; };
    int64_t elements = uses(kernel.vector_axis.value()) ? mapping.vector_width : 1;
    for (const Expr& axis : mapping.written_out_axes) elements *= uses(axis) ? axis[0].as_int().value() : 1;
    if (uses(slide.axis)) {
      const int64_t taps = count_of(slide.taps).as_int().value();
      elements = elements / taps * columns_of(slide, mapping.coarsening);
    }
    bits += elements * bit_size(storage.of(Tensor::read_by(load)).type);
  }
  return bits / 32;
}

Expr vectors_of(const Kernel& kernel, int width) { return index_over(kernel, kernel.outer, width).vectors(); }

int64_t filling(const Context& context) { return int64_t{context.cores} * LoopMapping().workgroup_size; }

/// Takes the number of neighbours with the least work, of those that fit the registers and fill the device.
std::optional<WindowTile> written_out_tile(const Kernel& kernel, const Slide& slide, int width,
                                           const Context& context) {
  constexpr int kMostNeighbours = 8;
  // The loads of the weights and of a row's ends cost about as much as this many more neighbours.
  constexpr int kOverhead = 2;
  LoopMapping mapping{.coarsened_axis = slide.axis, .vector_width = width, .written_out_axes = slide.taps};
  // In a grouped convolution, these are the input channels that one load gives.
  if (as_matmul(kernel)) mapping.written_out_axes.push_back(kernel.inner.back());
  const int64_t extent = example_value(slide.axis[0]);
  const auto work_with = [&](int neighbours) {
    return units_for(extent, neighbours) * (neighbours + kOverhead);
  };
  const Expr vectors = vectors_of(kernel, width);
  // Each core should have two workgroups, so that one computes while the other waits for its loads.
  const int64_t most_that_fill = example_value(vectors) / (filling(context) * 2);
  std::optional<int> best;
  for (mapping.coarsening = 2; mapping.coarsening <= kMostNeighbours; ++mapping.coarsening) {
    // Addresses, and values on their way from a load to a product, take the other registers.
    if (registers_of(kernel, slide, mapping, context.storage) * 2 >
        context.device.cores.registers_per_invocation)
      break;
    if (!best || (mapping.coarsening <= most_that_fill && work_with(mapping.coarsening) < work_with(*best)))
      best = mapping.coarsening;
  }
  if (!best) return std::nullopt;
  mapping.coarsening = *best;
  // Unrolling the rows too lets their loads overlap, but a large shader is slow to compile.
  constexpr int64_t kMostTerms = 320;
  const int64_t terms = example_value(count_of(mapping.written_out_axes)) * *best * width;
  mapping.driver_may_unroll = context.model.most_unrolled_iterations == 0;
  mapping.most_unrolled_iterations = mapping.driver_may_unroll ? std::max<int64_t>(kMostTerms / terms, 1) : 1;
  return WindowTile{less_equal(filling(context) * *best, vectors), mapping};
}

/// Unrolls the whole window, and leaves it to the driver to find the loads that neighbours share.
std::optional<WindowTile> unrolled_tile(const Kernel& kernel, const Slide& slide, int width,
                                        const Context& context) {
  constexpr int64_t kLargestWindow = 49;
  const int limit = context.model.most_unrolled_iterations;
  if (count_of(kernel.inner).bounds().high > (limit > 0 ? limit : kLargestWindow)) return std::nullopt;
  // With dynamic sizes the driver may fail to see which loads are shared, and then needs a register for every
  // element of every window.
  constexpr int kSmallRegisterBudget = 128;
  const bool may_spill = !count_of(kernel.outer).as_int() &&
                         context.device.cores.registers_per_invocation <= kSmallRegisterBudget;
  // A window that slides along the vector axis loads its elements singly, each with an address of its own.
  if (limit > 0 && (may_spill || slide_along(kernel, kernel.vector_axis.value()))) return std::nullopt;
  return WindowTile{less_equal(filling(context) * LoopMapping::kCoarsening * 2, vectors_of(kernel, width)),
                    {.coarsened_axis = slide.axis,
                     .vector_width = width,
                     .most_unrolled_iterations = INT32_MAX,
                     .driver_may_unroll = limit == 0}};
}

/// Divides the last inner axis into two, of which the second has the length of a vector.
void split_off_vector(Kernel& kernel) {
  const Expr channel = kernel.inner.back();
  const Expr vector = unused_axis(kernel, channel[0] / kNarrowVector);
  const Expr component = expr::axis(static_cast<int>(channel.payload().integer), kNarrowVector);
  expr::Rewriter rewrite = at_point({{channel, (vector * kNarrowVector) + component}});
  rewrite_all(kernel.body, rewrite);
  kernel.inner.back() = vector;
  kernel.inner = passes::without_unit_axes(ir::joined({kernel.inner, {component}}));
}

/// Makes the kernel read a copy of its weights that is row-major in `axes`.
void pack_weights(Kernel& kernel, const ir::Indices& axes) {
  Expr& b = kernel.as<passes::Contraction>()->b;
  const ElementType type =
      kernel.operand_type == ElementType::float16 ? ElementType::float16 : ElementType::float32;
  const Tensor packed = ir::map(passes::extents_of(axes), [&](const ir::Indices& at) {
    Point point;
    for (size_t i = 0; i < axes.size(); ++i) point.emplace(axes[i], at[i]);
    return expr::cast(type, at_point(std::move(point))(b));
  });
  b = expr::cast(b.type(), packed(axes));
}

}  // namespace

std::optional<WindowTile> window_tile_of(const Kernel& kernel, int vector_width, const Context& context) {
  constexpr int64_t kMostTaps = 13;
  constexpr int64_t kLargestWindow = 512;
  if (kernel.split || kernel.prologue || stores_rows(kernel) || column_groups_of(kernel) != nullptr)
    return std::nullopt;
  const std::optional<Slide> slide = last_slide_of(kernel);
  if (!slide) return std::nullopt;
  const bool can_write_out = count_of(slide->taps).as_int().value_or(INT64_MAX) <= kMostTaps &&
                             count_of(kernel.inner).bounds().high <= kLargestWindow && slide->stride() &&
                             !slide_along(kernel, kernel.vector_axis.value());
  if (as_matmul(kernel)) {
    const bool has_vector_of_channels = kernel.inner.back()[0].as_int() == kNarrowVector &&
                                        std::ranges::count(slide->taps, kernel.inner.back()) == 0;
    return can_write_out && has_vector_of_channels ? written_out_tile(kernel, *slide, kNarrowVector, context)
                                                   : std::nullopt;
  }
  if (!can_write_out) return unrolled_tile(kernel, *slide, vector_width, context);
  // With many taps, more neighbours save more loads than a wider vector does.
  constexpr int kFewTaps = 3;
  if (count_of(slide->taps).as_int() <= kFewTaps) {
    if (auto tile = written_out_tile(kernel, *slide, vector_width, context)) return tile;
  }
  return written_out_tile(kernel, *slide, kNarrowVector, context);
}

std::optional<Kernel> as_narrow_groups(const Kernel& kernel, const Context& context) {
  const std::optional<passes::MatmulAxes> axes = as_matmul(kernel);
  if (!axes || axes->batch.size() != 1 || axes->n.size() != 1 || multiplies_int8(kernel)) return std::nullopt;
  // A group of 16 channels fills a fragment of a cooperative matrix.
  const bool has_fragments = usable_units(kernel, context).front().kind != target::UnitKind::per_invocation;
  const int64_t widest = has_fragments ? 12 : 16;
  const auto is_narrow = [&](const Expr& axis) {
    return axis[0].as_int().value_or(INT64_MAX) <= widest && (axis[0] % kNarrowVector).as_int() == 0;
  };
  if (!is_narrow(axes->n.front()) || !is_narrow(kernel.inner.back())) return std::nullopt;
  const passes::Contraction& sum = *kernel.as<passes::Contraction>();
  const std::vector<Expr> weights = expr::loads_in(sum.b);
  if (weights.size() != 1 || !passes::is_float_weight(Tensor::read_by(weights.front())) ||
      sum.b.uses_symbols() || !count_of(ir::joined({kernel.inner, axes->batch})).as_int() ||
      !context.storage.reads_along(sum.a, kernel.inner.back()))
    return std::nullopt;

  // Neighbouring invocations take neighbouring groups, so that their loads and stores coalesce.
  Kernel grouped = kernel;
  grouped.outer = ir::joined({axes->m, axes->batch, axes->n});
  pack_weights(grouped, ir::joined({grouped.inner, axes->batch, axes->n}));
  split_off_vector(grouped);
  const std::optional<WindowTile> tile = window_tile_of(grouped, kNarrowVector, context);
  return tile && example_value(tile->condition) != 0 ? std::optional(grouped) : std::nullopt;
}

}  // namespace pumice::schedule
