// Operators that accumulate, sort or select along an axis.
#include "onnx/ops/parallel.hpp"
#include "onnx/ops/sorting.hpp"

namespace pumice::onnx::ops {
namespace {

template <Reducer reducer>
void lower_cumulative(NodeContext& node) {
  const Tensor& x = node.input(0);
  const size_t axis = resolve_axis(node.guards().freeze(to_index(node.known_scalar(1))), x.rank());
  const auto oriented = [&](const Tensor& rows) {
    if (!node.flag("reverse")) return rows;
    return ir::map(rows.shape(),
                   [&](const Indices& at) { return rows({at[0], rows.shape()[1] - 1 - at[1]}); });
  };
  const Tensor totals =
      prefixes(reducer, oriented(rows_along(map_elements(x, widened), axis)), !node.flag("exclusive"));
  node.set_output(converted(from_rows(oriented(totals), x.shape(), axis), x.type()));
}

void lower_log_cum_sum_exp(NodeContext& node) {
  const Tensor& x = node.input(0);
  const size_t axis = resolve_axis(node.integer("axis"), x.rank());
  const Tensor totals = log_sum_exp_prefixes(rows_along(map_elements(x, widened), axis));
  node.set_output(converted(from_rows(totals, x.shape(), axis), x.type()));
}

void lower_top_k(NodeContext& node) {
  const Tensor& x = node.input(0);
  const size_t axis = resolve_axis(node.integer("axis", -1), x.rank());
  const Expr count = node.has_input(1) ? to_index(node.known_scalar(1)) : node.integer("k");
  node.require(in_range(count, x.shape()[axis] + 1), "it cannot take {} elements of axis {}",
               expr::example_value(count), axis);
  const auto [keys, origins] =
      first_sorted(node, rows_along(x, axis), max(count, 0), node.flag("largest", true));
  node.set_output(from_rows(keys, x.shape(), axis));
  node.set_output(converted(from_rows(origins, x.shape(), axis), int64), 1);
}

/// The slices of `x` along `axis` at `positions`, which are in range.
Tensor taken(const Tensor& x, size_t axis, const Tensor& positions) {
  return ir::map(replaced(x.shape(), axis, positions.size()),
                 [&](const Indices& at) { return x(replaced(at, axis, to_index(positions({at[axis]})))); });
}

void lower_non_zero(NodeContext& node) {
  const Tensor& x = node.input(0);
  const Tensor positions = positions_of_true(node, flattened(converted(x, boolean)));
  node.set_output(ir::map({x.rank(), positions.size()}, [&](const Indices& at) {
    const Indices place = ir::unflatten(to_index(positions({at[1]})), x.shape());
    Expr index = 0;
    for (size_t axis = 0; axis < place.size(); ++axis) index = select(equal(at[0], axis), place[axis], index);
    return index;
  }));
}

/// The input and the axis that Compress and Unique work along. Without the attribute `axis`, they work on the
/// flattened input.
std::pair<Tensor, size_t> input_and_axis(const NodeContext& node) {
  const Tensor& x = node.input(0);
  return node.has_attribute("axis") ? std::pair(x, resolve_axis(node.integer("axis"), x.rank()))
                                    : std::pair(flattened(x), size_t{0});
}

void lower_compress(NodeContext& node) {
  const auto [x, axis] = input_and_axis(node);
  const Tensor& condition = node.input(1);
  require_rank(condition, 1, 1);
  node.set_output(
      taken(x, axis, positions_of_true(node, ir::map({min(condition.size(), x.shape()[axis])}, condition))));
}

void lower_unique(NodeContext& node) {
  const auto [x, axis] = input_and_axis(node);
  const Expr length = x.shape()[axis];
  const auto in_order = [&](const Tensor& list) {
    return sorted(node, ir::reshape(list, {1, list.size()}), false);
  };
  const Sorted all =
      in_order(keys_of_columns(node, rows_along(x.type() == boolean ? converted(x, int32) : x, axis)));
  Tensor is_first = flattened(starts_of_runs(all.keys));
  Tensor origins = flattened(all.origins);
  const Expr count = to_index(node.read_back(count_of_true(is_first), {&is_first, &origins}).front());
  const Tensor starts = positions_of_true(is_first, max(count, 0));
  const auto placed = [](const Tensor& values, const Tensor& places) {
    return flattened(
        permuted(ir::reshape(values, {1, values.size()}), ir::reshape(places, {1, places.size()})));
  };
  const Tensor groups_so_far =
      flattened(prefixes(Reducer::sum, ir::reshape(converted(is_first, int32), {1, length}), true));

  Tensor firsts = taken(origins, 0, starts);
  Tensor groups = placed(map_elements(groups_so_far, [](const Expr& number) { return number - 1; }), origins);
  Tensor counts = ir::map(starts.shape(), [&](const Indices& at) {
    return select(less(at[0] + 1, starts.size()), starts({at[0] + 1}), cast(int32, length)) - starts(at);
  });
  if (!node.flag("sorted", true)) {
    const Sorted by_appearance = in_order(firsts);
    const Tensor order = flattened(by_appearance.origins);
    firsts = flattened(by_appearance.keys);
    counts = taken(counts, 0, order);
    groups =
        taken(placed(ir::map(order.shape(), [](const Indices& at) { return cast(int32, at[0]); }), order), 0,
              groups);
  }
  node.set_output(taken(x, axis, firsts));
  node.set_output(converted(firsts, int64), 1);
  node.set_output(converted(groups, int64), 2);
  node.set_output(converted(counts, int64), 3);
}

}  // namespace

void add_ordering(Registry& registry) {
  constexpr AttributeRule kAxis{"axis", Kind::integer};
  const Signature cumulative{{{"x", kNumberT}, {"axis", kIndexTypes}},
                             {{"y", kNumberT}},
                             {{"exclusive", Kind::integer}, {"reverse", Kind::integer}}};
  registry.add({"CumSum", 11, cumulative, lower_cumulative<Reducer::sum>});
  registry.add({"CumProd", 26, cumulative, lower_cumulative<Reducer::product>});
  registry.add({"LogCumSumExp", 29, unary_signature(kFloats, {kAxis}), lower_log_cum_sum_exp});
  const std::vector<Parameter> top{{"Values", kNumberT}, {"Indices", kInt64}};
  registry.add(
      {"TopK", 1, {{{"X", kNumberT}}, top, {kAxis, {"k", Kind::integer, "", required}}}, lower_top_k});
  registry.add({"TopK",
                10,
                {{{"X", kNumberT}, {"K", kInt64}},
                 top,
                 {kAxis, {"largest", Kind::integer}, {"sorted", Kind::integer}}},
                lower_top_k});
  registry.add({"NonZero", 9, {{{"X", kAllTypes}}, {{"Y", kInt64}}}, lower_non_zero});
  registry.add({"Compress",
                9,
                {{{"input", kAnyT}, {"condition", kBoolean}}, {{"output", kAnyT}}, {kAxis}},
                lower_compress});
  registry.add({"Unique",
                11,
                {{{"X", kAnyT}},
                 {{"Y", kAnyT},
                  {"indices", kInt64, optional},
                  {"inverse_indices", kInt64, optional},
                  {"counts", kInt64, optional}},
                 {kAxis, {"sorted", Kind::integer}}},
                lower_unique});
}

}  // namespace pumice::onnx::ops
