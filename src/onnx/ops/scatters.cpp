// Scatter and related operators, which write at indices that come from another tensor. If several updates go
// to the same position and the node has no reduction, the last update wins.
#include "ir/cache_update.hpp"
#include "onnx/host_context.hpp"
#include "onnx/ops/gathers.hpp"
#include "onnx/ops/sorting.hpp"
#include "onnx/ops/window.hpp"

namespace pumice::onnx::ops {
namespace {

/// Maps the indices of an update to the indices in the data that it is written to. Given only the leading
/// indices, which select a whole slice of updates, it returns only the leading indices in the data.
using Target = std::function<Indices(const Indices& at)>;

/// Returns `data` with the updates written over it. The updates come in slices that span the last
/// `slice_rank` axes, so the scatter handles only one integer for each slice: it finds the number of the last
/// update for each position. The result then gathers from that update.
Tensor overwritten(const Tensor& data, const Tensor& updates, size_t slice_rank, const Target& target) {
  const Shape slices = part(updates.shape(), 0, updates.rank() - slice_rank);
  const Shape places = part(data.shape(), 0, data.rank() - slice_rank);
  const Tensor winners = ir::scatter(
      Reducer::max, expr::product(places),
      ir::map(slices, [&](const Indices& at) { return cast(int32, ir::flatten(target(at), places)); }),
      ir::map(slices, [&](const Indices& at) { return cast(int32, ir::flatten(at, slices)); }));
  const Tensor listed =
      ir::reshape(updates, joined({{expr::product(slices)}, part(updates.shape(), slices.size())}));
  return ir::map(data.shape(), [&](const Indices& at) {
    const Expr winner = winners({ir::flatten(part(at, 0, places.size()), places)});
    return select(less(winner, 0), data(at),
                  listed(joined({{to_index(max(winner, 0))}, part(at, places.size())})));
  });
}

/// Combines each element of `data`, by `reducer`, with the updates that `positions` sends to that element.
/// All three tensors have rank 1.
Tensor reduced_into(NodeContext& node, Reducer reducer, const Tensor& data, const Tensor& positions,
                    const Tensor& updates) {
  const Tensor combined = bit_size(updates.type()) == 64
                              ? scatter_by_sorting(node, reducer, data.size(), positions, updates)
                              : ir::scatter(reducer, data.size(), positions, updates);
  return ir::map(data.shape(), [&](const Indices& at) {
    return expr::apply(ir::operation_of(reducer), {data(at), combined(at)});
  });
}

/// Replaces each element of `data` by the mean of itself and the updates that `positions` sends to it. A mean
/// of integers is rounded down. All three tensors have rank 1.
Tensor averaged_into(NodeContext& node, const Tensor& data, const Tensor& positions, const Tensor& updates) {
  const auto ones = [](const Tensor& like) {
    return map_elements(like, [](const Expr&) { return expr::literal(int32, 1); });
  };
  const ElementType type = is_float(data.type()) || data.type() == uint64 ? data.type() : int64;
  const Tensor counts =
      converted(reduced_into(node, Reducer::sum, ones(data), positions, ones(updates)), type);
  using Term = std::function<Expr(const Expr& value, const Expr& count)>;
  const auto sum_of = [&](const Term& term) {
    const auto own = [&](const Indices& at) { return term(cast(type, data(at)), counts(at)); };
    const auto sent = [&](const Indices& at) {
      return term(cast(type, updates(at)), counts({to_index(positions(at))}));
    };
    return reduced_into(node, Reducer::sum, ir::map(data.shape(), own), positions,
                        ir::map(updates.shape(), sent));
  };
  if (is_float(type)) {
    const Tensor sums = sum_of([](const Expr& value, const Expr&) { return value; });
    return ir::map(data.shape(), [&](const Indices& at) { return divide_exactly(sums(at), counts(at)); });
  }
  // The sum of the integers could overflow. So each integer is divided by the count first, and the quotients
  // and the remainders are summed separately.
  const Tensor wholes =
      sum_of([](const Expr& a, const Expr& b) { return expr::apply(Op::floor_divide, {a, b}); });
  const Tensor rests =
      sum_of([](const Expr& a, const Expr& b) { return expr::apply(Op::floor_modulo, {a, b}); });
  return ir::map(data.shape(), [&](const Indices& at) { return wholes(at) + (rests(at) / counts(at)); });
}

void scatter(NodeContext& node, size_t slice_rank, const Target& target) {
  const Tensor& data = node.input(0);
  const Tensor& updates = node.input(2);
  const std::string name = node.string("reduction", "none");
  if (name == "none") return node.set_output(overwritten(data, updates, slice_rank, target));
  if (name == "mean" && data.type() == boolean) fail<ModelError>("booleans have no mean");
  const Reducer reducer = name == "add"   ? Reducer::sum
                          : name == "mul" ? Reducer::product
                          : name == "min" ? Reducer::min
                                          : Reducer::max;
  const Tensor positions = flattened(ir::map(updates.shape(), [&](const Indices& at) {
    return cast(int32, ir::flatten(target(at), data.shape()));
  }));
  const auto as_numbers = [](const Tensor& x) {
    return flattened(x.type() == boolean ? converted(x, int32) : map_elements(x, widened));
  };
  const Tensor result = name == "mean"
                            ? averaged_into(node, as_numbers(data), positions, as_numbers(updates))
                            : reduced_into(node, reducer, as_numbers(data), positions, as_numbers(updates));
  node.set_output(converted(ir::reshape(result, data.shape()), data.type()));
}

void lower_scatter_elements(NodeContext& node) {
  require_shape(node, node.input(2), node.input(1).shape(), "the input updates");
  scatter(node, 0, ElementIndices(node));
}

void lower_scatter_nd(NodeContext& node) {
  const SliceIndices targets(node, 0);
  require_shape(node, node.input(2), targets.shape(), "the input updates");
  scatter(node, targets.slice_rank(), targets);
}

void lower_tensor_scatter(NodeContext& node) {
  const Tensor& cache = node.input(0);
  const Tensor& update = node.input(1);
  const size_t axis = resolve_axis(node.integer("axis", -2), cache.rank());
  if (axis == 0) fail<ModelError>("its axis cannot be that of the batch");
  require_rank(update, cache.rank(), cache.rank());
  const Expr& capacity = cache.shape()[axis];
  const Expr& length = update.shape()[axis];
  require_shape(node, update, replaced(cache.shape(), axis, min(length, capacity)), "the input update");
  const Tensor starts = optional_input(node, 2).value_or(zeros_tensor(int64, {cache.shape()[0]}));
  require_shape(node, starts, {cache.shape()[0]}, "the input write_indices");
  const bool wraps = node.string("mode", "linear") == "circular";
  if (node.has_input(2) && !wraps) {
    check_all(
        node, starts.shape(),
        [&](const Indices& at) { return in_range(to_index(starts(at)), capacity - length + 1); },
        "an update does not fit the cache");
  }
  const Expr given = starts({ir::axes_of(update.shape())[0]});
  const Expr start = to_index(wraps ? expr::apply(Op::floor_modulo, {given, cast(int64, capacity)}) : given);
  // A single slice never wraps around the end.
  if (!wraps || node.decide(equal(length, 1)))
    return node.set_output(
        ir::updated({cache, update, axis, start, true}, replaced(update.shape(), axis, capacity)));
  node.set_output(ir::map(replaced(update.shape(), axis, capacity), [&](const Indices& at) {
    const Expr source = (at[axis] - start) % capacity;
    return select(less(source, length), update(replaced(at, axis, source)), cache(at));
  }));
}

void lower_max_unpool(NodeContext& node) {
  const Tensor& x = node.input(0);
  const Tensor& indices = node.input(1);
  require_rank(x, 3);
  require_shape(node, indices, x.shape(), "the input I");
  const std::vector<int64_t> kernel = sizes_attribute(node, "kernel_shape", x.rank() - 2, 1);
  const Shape shape =
      node.has_input(2)
          ? node.known_sizes(2)
          : joined({part(x.shape(), 0, 2),
                    Window::transposed(node, part(x.shape(), 2), {kernel.begin(), kernel.end()}).output()});
  require_count(shape.size(), x.rank(), "output_shape");
  const Expr size = expr::product(shape);
  check_all(
      node, x.shape(), [&](const Indices& at) { return in_range(to_index(indices(at)), size); },
      "an index is out of range");
  const Tensor flat = overwritten(zeros_tensor(x.type(), {size}), x, 0,
                                  [&](const Indices& at) { return Indices{to_index(indices(at))}; });
  node.set_output(ir::reshape(flat, shape));
}

}  // namespace

void add_scatters(Registry& registry) {
  constexpr AttributeRule kAxis{"axis", Kind::integer};
  constexpr AttributeRule kReduction{"reduction", Kind::string, "none|add|mul|min|max|mean"};
  const std::vector<Parameter> inputs{{"data", kAnyT}, {"indices", kIndexTypes}, {"updates", kAnyT}};
  const std::vector<Parameter> result{{"output", kAnyT}};
  registry.add({"Scatter", 9, {inputs, result, {kAxis}}, lower_scatter_elements});
  const auto add_reducing = [&](const char* name, std::vector<AttributeRule> attributes,
                                void (*lower)(NodeContext&)) {
    const auto on_strings = [lower](HostContext& node) {
      if (node.string("reduction", "none") != "none") fail<ModelError>("strings have no reduction");
      evaluate_on_host(node, lower);
    };
    registry.add({.name = name,
                  .since = 11,
                  .signature = {inputs, result, std::move(attributes)},
                  .lower = lower,
                  .run_on_host = on_strings});
  };
  add_reducing("ScatterElements", {kAxis, kReduction}, lower_scatter_elements);
  add_reducing("ScatterND", {kReduction}, lower_scatter_nd);
  registry.add({"TensorScatter",
                24,
                {{{"past_cache", kAnyT}, {"update", kAnyT}, {"write_indices", kInt64, optional}},
                 result,
                 {kAxis, {"mode", Kind::string, "linear|circular"}}},
                lower_tensor_scatter});
  registry.add({"MaxUnpool",
                9,
                {{{"X", kFloatT}, {"I", kInt64}, {"output_shape", kInt64, optional}},
                 {{"output", kFloatT}},
                 {{"kernel_shape", Kind::integers, "", required},
                  {"pads", Kind::integers},
                  {"strides", Kind::integers}}},
                lower_max_unpool});
}

}  // namespace pumice::onnx::ops
