// Operators that write at indices which are data. Where several updates meet without a reduction, the last
// one wins.
#include "onnx/host_context.hpp"
#include "onnx/ops/gathers.hpp"
#include "onnx/ops/window.hpp"

namespace pumice::onnx::ops {
namespace {

/// Gives the place in the data of an update. Given only the leading indices of one, it gives those of the
/// place.
using Target = std::function<Indices(const Indices& at)>;

/// The updates come in slices, of the last `slice_rank` axes, so only a number for each slice is scattered.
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

void scatter(NodeContext& node, size_t slice_rank, const Target& target) {
  const Tensor& data = node.input(0);
  const Tensor& updates = node.input(2);
  const std::string name = node.string("reduction", "none");
  if (name == "none") return node.set_output(overwritten(data, updates, slice_rank, target));
  const Reducer reducer = name == "add"   ? Reducer::sum
                          : name == "mul" ? Reducer::product
                          : name == "min" ? Reducer::min
                                          : Reducer::max;
  const Tensor positions = ir::map(
      updates.shape(), [&](const Indices& at) { return cast(int32, ir::flatten(target(at), data.shape())); });
  const auto as_number = [](const Expr& x) { return x.type() == boolean ? cast(int32, x) : widened(x); };
  const Tensor combined = ir::reshape(
      ir::scatter(reducer, data.size(), positions, map_elements(updates, as_number)), data.shape());
  node.set_output(ir::map(data.shape(), [&](const Indices& at) {
    return cast(data.type(), expr::apply(ir::operation_of(reducer), {as_number(data(at)), combined(at)}));
  }));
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
  node.set_output(ir::map(cache.shape(), [&](const Indices& at) {
    const Expr start = starts({at[0]});
    const Expr source =
        wraps
            ? (at[axis] - to_index(expr::apply(Op::floor_modulo, {start, cast(int64, capacity)}))) % capacity
            : at[axis] - to_index(start);
    return select(in_range(source, length), update(replaced(at, axis, source)), cache(at));
  }));
}

/// As in ONNX's tests, the indices count within the shape that the attributes give, and `output_shape` pads
/// that.
void lower_max_unpool(NodeContext& node) {
  const Tensor& x = node.input(0);
  const Tensor& indices = node.input(1);
  require_rank(x, 3);
  require_shape(node, indices, x.shape(), "the input I");
  const std::vector<int64_t> kernel = sizes_attribute(node, "kernel_shape", x.rank() - 2, 1);
  const Shape shape =
      joined({part(x.shape(), 0, 2),
              Window::transposed(node, part(x.shape(), 2), {kernel.begin(), kernel.end()}).output()});
  const Expr size = expr::product(shape);
  check_all(
      node, x.shape(), [&](const Indices& at) { return in_range(to_index(indices(at)), size); },
      "an index is out of range");
  const Tensor flat = overwritten(zeros_tensor(x.type(), {size}), x, 0,
                                  [&](const Indices& at) { return Indices{to_index(indices(at))}; });
  const Tensor unpooled = ir::reshape(flat, shape);
  const Shape wanted = node.has_input(2) ? node.known_sizes(2) : shape;
  require_count(wanted.size(), x.rank(), "output_shape");
  node.set_output(ir::map(wanted, [&](const Indices& at) { return load_or_zero(unpooled, at); }));
}

}  // namespace

void add_scatters(Registry& registry) {
  constexpr AttributeRule kAxis{"axis", Kind::integer};
  constexpr AttributeRule kReduction{"reduction", Kind::string, "none|add|mul|min|max"};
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
