#include "schedule/moments.hpp"

#include <algorithm>
#include <utility>

#include "passes/quantised_value.hpp"
#include "schedule/schedule.hpp"

namespace pumice::schedule {
namespace {

using expr::Op;
using passes::count_of;
using passes::Reduction;
using passes::without_float_casts;

/// Whether `value` is `result`, scaled by factors that depend on no data.
bool is_multiple_of(const Expr& value, const Expr& result) {
  const Expr bare = without_float_casts(value);
  const bool is_scaled =
      bare.op() == Op::divide || bare.op() == Op::divide_exactly || bare.op() == Op::multiply;
  return is_scaled ? !bare[1].uses_data() && is_multiple_of(bare[0], result) : bare == result;
}

/// Returns `mean` with the loops of `variance`, if that reads each of its results once, through `load`.
std::optional<Kernel> with_loops_of(const Kernel& variance, const Expr& load, Kernel mean) {
  if (passes::extents_of(mean.inner) != passes::extents_of(variance.inner) ||
      passes::without_unit_axes(mean.output_index) != mean.outer ||
      passes::without_unit_axes(load.operands()) != variance.outer)
    return std::nullopt;
  Point point;
  for (size_t i = 0; i < mean.inner.size(); ++i) point.emplace(mean.inner[i], variance.inner[i]);
  for (size_t i = 0; i < mean.output_index.size(); ++i) {
    const Expr& index = mean.output_index[i];
    const bool is_axis = index.op() == Op::axis;
    if (is_axis ? load[i].op() != Op::axis || load[i][0] != index[0] : load[i] != index) return std::nullopt;
    if (is_axis) point.emplace(index, load[i]);
  }
  // The variance's own result must stay apart from this one.
  Reduction& sum = mean.as<passes::Loops>()->reductions.front();
  const Expr result = reductions_of(variance).front().result;
  const Expr renamed = expr::variable(result.payload().integer == 0 ? 1 : 0, sum.result.type());
  point.emplace(std::exchange(sum.result, renamed), renamed);
  expr::Rewriter rewrite = at_point(std::move(point));
  rewrite_all(mean, rewrite);
  mean.outer = variance.outer;
  mean.inner = variance.inner;
  mean.vector_axis = variance.vector_axis;
  return mean;
}

/// The number of elements in the split that a point of `partial` reduces. The last split may be short, and if
/// the last inner axis is padded to whole vectors, the padding does not count.
Expr count_in_split(const Kernel& partial) {
  if (!partial.split) return count_of(partial.inner);
  const auto& [split, length] = *partial.split;
  const LinearIndex inner = index_over(partial, partial.inner, LoopMapping().vector_width);
  const Expr& row = partial.inner.back()[0];
  const Expr padded_row = expr::round_up(row, inner.width());
  const auto elements_before = [&](const Expr& position) {
    const Expr end = min(position, inner.elements());
    return padded_row == row ? end : (end / padded_row * row) + min(end % padded_row, row);
  };
  return elements_before((split + 1) * length) - elements_before(split * length);
}

Expr squared(const Expr& value) { return value * value; }

MomentKernels split_both(const Kernel& mean, const Kernel& variance, const SplitPlan& plan,
                         const passes::StorageMap& storage) {
  auto [partial, merge] = split_reduction(mean, plan, storage);
  const Reduction sum = reductions_of(partial).front();
  const Expr squares = reductions_of(variance).front().result;
  const Expr count = expr::cast(sum.result.type(), count_in_split(partial));
  // The splits allow for padding that the shader may not need, so the last ones may be empty.
  const Expr divisor = expr::cast(count.type(), max(count_in_split(partial), 1));
  partial.as<passes::Loops>()->reductions.push_back(
      {ir::Reducer::sum, squared(sum.term - (sum.result / divisor)), squares});
  const Expr which = partial.store_axis.emplace(unused_axis(partial, 2));
  const Tensor moments =
      scratch_for(variance, "moments", partial.output.type(), ir::joined({{2}, partial.output.shape()}));
  partial.output = moments;
  partial.output_index.insert(partial.output_index.begin(), which);
  partial.value = expr::select(expr::equal(which, 0), sum.result, squares);

  Expr& split_sum = merge.as<passes::Loops>()->reductions.front().term;
  const ir::Indices at = split_sum.operands();
  split_sum = moments(ir::joined({{0}, at}));
  const Expr distance = (split_sum / divisor) - expr::cast(count.type(), mean.value);
  Kernel second = epilogue_of(variance, variance.value);
  second.inner = merge.inner;
  second.vector_axis = merge.vector_axis;
  second.body = passes::Loops{
      {reductions_of(merge).front(),
       {ir::Reducer::sum, moments(ir::joined({{1}, at})) + (count * squared(distance)), squares}}};
  return {std::move(partial), std::move(merge), std::move(second)};
}

}  // namespace

std::optional<Expr> deviation_in(const Reduction& reduction, const Kernel& kernel) {
  const Expr square = without_float_casts(reduction.term);
  if (reduction.reducer != ir::Reducer::sum || square.op() != Op::multiply || square[0] != square[1] ||
      !is_float(square.type()))
    return std::nullopt;
  const Expr deviation = without_float_casts(square[0]);
  const bool has_one_mean =
      deviation.op() == Op::subtract && (deviation[1].axes() & passes::axes_in(kernel.inner)) == 0;
  return has_one_mean ? std::optional(deviation) : std::nullopt;
}

std::optional<MomentKernels> split_moments(const Kernel& mean, const Kernel& variance, const SplitPlan& plan,
                                           const passes::StorageMap& storage) {
  const Reduction sum = reductions_of(mean).front();
  const Reduction squares = reductions_of(variance).front();
  const std::optional<Expr> deviation = deviation_in(squares, variance);
  const expr::Type type = sum.result.type();
  if (!deviation || sum.reducer != ir::Reducer::sum || !is_multiple_of(mean.value, sum.result) ||
      type != squares.result.type() || type != accumulator_type(type))
    return std::nullopt;
  const Expr load = without_float_casts((*deviation)[1]);
  if (load.op() != Op::load || Tensor::read_by(load) != mean.output) return std::nullopt;
  const std::optional<Kernel> aligned = with_loops_of(variance, load, mean);
  if (!aligned ||
      without_float_casts(reductions_of(*aligned).front().term) != without_float_casts((*deviation)[0]))
    return std::nullopt;
  return split_both(*aligned, variance, plan, storage);
}

}  // namespace pumice::schedule
