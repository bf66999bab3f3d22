#include "schedule/split.hpp"

#include <algorithm>

#include "passes/layout.hpp"
#include "support/element_type.hpp"
#include "support/format.hpp"

namespace pumice::schedule {
namespace {

using passes::Attention;
using passes::count_of;

/// A value has several column axes only if a reshape has divided it. Attention's template flattens them into
/// one.
ir::Indices column_axes_of(const Kernel& kernel) {
  if (const auto* attention = kernel.as<Attention>()) return roles_of(*attention, kernel.outer).n;
  return std::ranges::count(kernel.outer, kernel.vector_axis) > 0 ? ir::Indices{*kernel.vector_axis}
                                                                  : ir::Indices();
}

ir::Indices row_axes_of(const Kernel& kernel) {
  const uint64_t columns = passes::axes_in(column_axes_of(kernel));
  ir::Indices rows = kernel.outer;
  std::erase_if(rows, [&](const Expr& axis) { return (axis.axes() & columns) != 0; });
  return rows;
}

/// Merges the partial results of an ordinary reduction by reducing them again, over `axes`. `partial` is one
/// of them.
Kernel merge_by_reducing(const Kernel& whole, const Expr& partial, const ir::Indices& axes) {
  const passes::Reduction reduction = reductions_of(whole).front();
  Kernel merge = epilogue_of(whole, whole.value);
  merge.inner = passes::without_unit_axes(axes);
  merge.body =
      passes::Loops{{{reduction.reducer, expr::cast(reduction.result.type(), partial), reduction.result}}};
  return merge;
}

/// Merges the partial results of attention. Each split's sums are relative to its own largest score, so they
/// are rescaled to the largest of all. A few splits are written out, which leaves an elementwise kernel that
/// can become a prologue. More become reductions, whose loads a cluster of invocations can share out.
Kernel merge_softmaxes(const Kernel& whole, const Kernel& partial) {
  const Expr& split = partial.split.value().axis;
  const int64_t splits = split[0].as_int().value();
  const Expr& result = whole.as<Attention>()->result;
  passes::Loops loops;
  const auto over_splits = [&](ir::Reducer reducer, const Expr& term) {
    if (splits > kMostWrittenOutSplits) {
      const auto number = static_cast<int>(loops.reductions.size());
      return loops.reductions
          .emplace_back(passes::Reduction{reducer, term, expr::variable(number, term.type())})
          .result;
    }
    Expr combined = expr::substitute(term, split, 0);
    for (int64_t each = 1; each < splits; ++each)
      combined = expr::apply(ir::operation_of(reducer), {combined, expr::substitute(term, split, each)});
    return combined;
  };
  const auto stored = [&](const Expr& column) {
    return partial.output({partial.output_index[0], split, column});
  };
  const Expr largest_column = partial.output.shape().back() - kSoftmaxColumns;
  const Expr largest = over_splits(ir::Reducer::max, stored(largest_column));
  const Expr scale = expr::apply(expr::Op::exp, {stored(largest_column) - largest});
  const Expr total = over_splits(ir::Reducer::sum, scale * stored(largest_column + 1));
  const Expr sum = over_splits(ir::Reducer::sum, scale * stored(partial.output_index.back()));
  const Expr mean = expr::select(is_zero_row(whole, total), 0, sum / total);
  Kernel merge = epilogue_of(whole, expr::substitute(whole.value, result, expr::cast(result.type(), mean)));
  if (!loops.reductions.empty()) merge.inner = {split};
  merge.body = std::move(loops);
  return merge;
}

/// Changes `kernel` to reduce each channel by itself, over a new outer axis that counts all the channels of
/// all groups. Returns that axis.
Expr separate_channels(Kernel& kernel, const Channels& channels) {
  const int64_t per_group = channels.per_group;
  const Expr groups = channels.group_axis ? (*channels.group_axis)[0] : 1;
  Expr channel = unused_axis(kernel, groups * per_group);
  const Expr pixels = channels.axis[0] / per_group;
  const Expr within = expr::axis(static_cast<int>(channels.axis.payload().integer), pixels);
  Point point{{channels.axis, ((channel % per_group) * pixels) + within}};
  if (channels.group_axis) point.emplace(*channels.group_axis, channel / per_group);
  expr::Rewriter rewrite = at_point(std::move(point));
  rewrite_all(kernel.body, rewrite);
  std::erase(kernel.outer, channels.group_axis);
  kernel.outer.push_back(channel);
  std::ranges::replace(kernel.inner, channels.axis, within);
  kernel.inner = passes::without_unit_axes(kernel.inner);
  kernel.vector_axis = channel;
  return channel;
}

}  // namespace

size_t tensors_of_merge(const Kernel& kernel) {
  return passes::tensors_in(expr::loads_in(kernel.value)).size() + 2;
}

Expr scratch_rows(const Kernel& kernel) { return count_of(row_axes_of(kernel)); }

Expr scratch_columns(const Kernel& kernel) {
  const ir::Indices axes = column_axes_of(kernel);
  if (axes.empty()) return 1;
  return expr::round_up(count_of(axes), 4) + (kernel.as<Attention>() != nullptr ? kSoftmaxColumns : 0);
}

Tensor scratch_for(const Kernel& kernel, std::string_view role, ElementType type, ir::Shape shape) {
  return Tensor(type, std::move(shape), ir::Scratch{digest_of(text("{} {}", kernel.output.digest(), role))})
      .with_origin(kernel.output.origin());
}

ElementType accumulator_type(expr::Type type) {
  return is_16_bit_float(type.element) ? ElementType::float32 : type.element;
}

SplitKernels split_reduction(const Kernel& kernel, const SplitPlan& plan, const passes::StorageMap& storage) {
  const Expr result = results_of(kernel.body).front();
  Kernel partial = kernel;
  partial.value = expr::cast(accumulator_type(result.type()), result);
  partial.output_index.clear();
  const Expr per_group = plan.channels ? plan.channels->per_group : 1;
  if (kernel.as<passes::Loops>() != nullptr) partial.vector_axis = vector_axis_by_loads(partial, storage);
  const Expr channel = plan.channels ? separate_channels(partial, *plan.channels) : 0;

  const Expr rows =
      plan.most_rows ? expr::min(scratch_rows(partial), *plan.most_rows) : scratch_rows(partial);
  const Expr split = unused_axis(partial, plan.count);
  partial.output = scratch_for(kernel, "partial", accumulator_type(result.type()),
                               {rows, plan.count, scratch_columns(partial)});
  partial.output_index = {LinearIndex(row_axes_of(partial)).position(), split,
                          LinearIndex(column_axes_of(partial)).position()};
  if (split.op() == expr::Op::axis) {
    partial.outer.push_back(split);
    partial.split = {split, plan.length};
  }
  if (kernel.as<Attention>() != nullptr) return {partial, merge_softmaxes(kernel, partial)};

  Expr stored = partial.output(partial.output_index);
  const Expr in_group = unused_axis(partial, per_group);
  if (plan.channels)
    stored =
        expr::substitute(stored, channel, (plan.channels->group_axis.value_or(0) * per_group) + in_group);
  Kernel merge = merge_by_reducing(kernel, stored, {split, in_group});
  if (kernel.as<passes::Loops>() != nullptr) {
    // A merge has few results. Without wide loads to gain, vectors would only leave it fewer invocations.
    merge.vector_axis = vector_axis_by_loads(merge, storage);
    if (merge.vector_axis && !storage.is_contiguous(stored, *merge.vector_axis)) merge.vector_axis.reset();
  }
  return {std::move(partial), std::move(merge)};
}

}  // namespace pumice::schedule
