// Reductions over axes, and the softmax family.
#include "onnx/ops/rows.hpp"

namespace pumice::onnx::ops {
namespace {

/// Reduces each row of `x`. The result may have a wider type than `x`; the caller converts it back.
using Reduction = Tensor (*)(const Tensor& x, const Rows& rows);

template <Reducer reducer>
Tensor plain(const Tensor& x, const Rows& rows) {
  return rows.reduce(reducer,
                     [&](const Indices& at) { return x.type() == boolean ? cast(int32, x(at)) : x(at); });
}

Tensor maximum(const Tensor& x, const Rows& rows) {
  const Tensor largest = plain<Reducer::max>(x, rows);
  // Booleans are reduced as int32, whose maximum over an empty row is INT32_MIN. Testing for a positive value
  // makes that result false, where a plain cast would make it true.
  return x.type() == boolean ? map_elements(largest, [](const Expr& value) { return less(0, value); })
                             : largest;
}

Tensor mean(const Tensor& x, const Rows& rows) {
  return rows.mean([&](const Indices& at) { return widened(x(at)); });
}

Tensor l1_norm(const Tensor& x, const Rows& rows) {
  return rows.reduce(Reducer::sum, [&](const Indices& at) { return abs(x(at)); });
}

Tensor sum_of_squares(const Tensor& x, const Rows& rows) {
  return rows.reduce(Reducer::sum, [&](const Indices& at) { return pow(widened(x(at)), 2); });
}

Tensor l2_norm(const Tensor& x, const Rows& rows) {
  return map_elements(sum_of_squares(as_floats(x), rows), sqrt);
}

Tensor log_sum(const Tensor& x, const Rows& rows) {
  const Tensor real = as_floats(x);
  return map_elements(
      rows.reduce(Reducer::sum, [&](const Indices& at) { return cast(real_type(real.type()), real(at)); }),
      log);
}

Tensor log_sum_exp(const Tensor& x, const Rows& rows) {
  const Tensor real = as_floats(x);
  return rows.log_sum_exp([&](const Indices& at) { return cast(real_type(real.type()), real(at)); });
}

void lower_reduction(NodeContext& node, Reduction reduction) {
  const Tensor& x = node.input(0);
  std::vector<size_t> axes;
  for (const int64_t axis : node.freeze(node.list("axes", 1))) axes.push_back(resolve_axis(axis, x.rank()));
  if (axes.empty() && !node.flag("noop_with_empty_axes")) axes = axis_range(0, x.rank());
  node.set_output(converted(reduction(x, Rows(x.shape(), axes, node.flag("keepdims", true))), x.type()));
}

/// The index along `axis`, as int32, of each row's minimum or maximum, as `reducer` says. If several elements
/// tie, the first is taken, or the last if `last` is true.
Tensor position_of_extreme(const Tensor& x, const Rows& rows, size_t axis, Reducer reducer, bool last) {
  const Tensor extreme = rows.reduce(reducer, x);
  return rows.reduce(last ? Reducer::max : Reducer::min, [&](const Indices& at) {
    return select(is_extreme(x(at), extreme(rows.row_of(at))), cast(int32, at[axis]), last ? 0 : INT32_MAX);
  });
}

template <Reducer reducer>
void lower_arg_extreme(NodeContext& node) {
  const Tensor& x = node.input(0);
  const size_t axis = resolve_axis(node.integer("axis"), x.rank());
  node.require(less(0, x.shape()[axis]), "axis {} is empty", axis);
  const Rows rows(x.shape(), {axis}, node.flag("keepdims", true));
  node.set_output(
      converted(position_of_extreme(x, rows, axis, reducer, node.flag("select_last_index")), int64));
}

using RowFunction = Tensor (*)(const Tensor& x, size_t axis);

template <bool logarithm>
Tensor softmax(const Tensor& x, size_t axis) {
  const Rows rows(x.shape(), {axis});
  const Tensor largest = maximum(x, rows);
  const auto shifted = [&](const Indices& at) { return widened(x(at)) - widened(largest(rows.row_of(at))); };
  if (logarithm) {
    const Tensor total = rows.log_sum_exp_of_shifted(shifted);
    return ir::map(x.shape(),
                   [&](const Indices& at) { return cast(x.type(), shifted(at) - total(rows.row_of(at))); });
  }
  const Tensor powers = ir::map(x.shape(), [&](const Indices& at) { return exp(shifted(at)); });
  const Tensor total = rows.reduce(Reducer::sum, powers);
  return ir::map(x.shape(),
                 [&](const Indices& at) { return cast(x.type(), powers(at) / total(rows.row_of(at))); });
}

Tensor hardmax(const Tensor& x, size_t axis) {
  const Rows rows(x.shape(), {axis});
  const Tensor first = position_of_extreme(x, rows, axis, Reducer::max, false);
  return ir::map(x.shape(), [&](const Indices& at) {
    return cast(x.type(), equal(to_index(first(rows.row_of(at))), at[axis]));
  });
}

/// Lowers Softmax, LogSoftmax or Hardmax. Before opset 13, these work over `axis` and all the later axes
/// together; from opset 13 on, over `axis` alone.
void lower_rowwise(NodeContext& node, RowFunction function) {
  const Tensor& x = node.input(0);
  const bool flattens = node.opset() < 13;
  const size_t axis = resolve_axis(node.integer("axis", flattens ? 1 : -1), x.rank());
  const Shape shape =
      flattens ? joined({part(x.shape(), 0, axis), {expr::product(part(x.shape(), axis))}}) : x.shape();
  node.set_output(ir::reshape(function(ir::reshape(x, shape), axis), x.shape()));
}

void add_reduction(Registry& registry, const char* name, Types types, Reduction reduction,
                   int64_t axes_as_input = 18) {
  const auto lower = [reduction](NodeContext& node) { lower_reduction(node, reduction); };
  constexpr AttributeRule kKeepDims{"keepdims", Kind::integer};
  registry.add({name, 1, unary_signature(types, {{"axes", Kind::integers}, kKeepDims}), lower});
  registry.add({name,
                axes_as_input,
                {{{"data", types}, {"axes", kInt64, optional}},
                 {{"reduced", types}},
                 {kKeepDims, {"noop_with_empty_axes", Kind::integer}}},
                lower});
}

void add_rowwise(Registry& registry, const char* name, RowFunction function) {
  registry.add({name, 1, unary_signature(kFloats, {{"axis", Kind::integer}}),
                [function](NodeContext& node) { lower_rowwise(node, function); }});
}

}  // namespace

void add_reductions(Registry& registry) {
  constexpr Types kSummable = (kFloats | Types{int32, int64, uint32, uint64}).as('T');
  constexpr Types kOrdered = (kNumbers | kBoolean).as('T');
  add_reduction(registry, "ReduceSum", kSummable, plain<Reducer::sum>, 13);
  add_reduction(registry, "ReduceProd", kSummable, plain<Reducer::product>);
  add_reduction(registry, "ReduceMin", kOrdered, plain<Reducer::min>);
  add_reduction(registry, "ReduceMax", kOrdered, maximum);
  add_reduction(registry, "ReduceMean", kSummable, mean);
  add_reduction(registry, "ReduceL1", kSummable, l1_norm);
  add_reduction(registry, "ReduceSumSquare", kSummable, sum_of_squares);
  add_reduction(registry, "ReduceL2", kSummable, l2_norm);
  add_reduction(registry, "ReduceLogSum", kSummable, log_sum);
  add_reduction(registry, "ReduceLogSumExp", kSummable, log_sum_exp);

  const Signature position{
      {{"data", kNumbers}},
      {{"reduced", kInt64}},
      {{"axis", Kind::integer}, {"keepdims", Kind::integer}, {"select_last_index", Kind::integer}}};
  registry.add({"ArgMax", 1, position, lower_arg_extreme<Reducer::max>});
  registry.add({"ArgMin", 1, position, lower_arg_extreme<Reducer::min>});

  add_rowwise(registry, "Softmax", softmax<false>);
  add_rowwise(registry, "LogSoftmax", softmax<true>);
  add_rowwise(registry, "Hardmax", hardmax);
}

}  // namespace pumice::onnx::ops
