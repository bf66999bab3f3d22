#include "onnx/ops/common.hpp"

#include <algorithm>
#include <numeric>

namespace pumice::onnx::ops {

Signature unary_signature(Types types, std::vector<AttributeRule> attributes) {
  return {{{"X", types.as('T')}}, {{"Y", types.as('T')}}, std::move(attributes)};
}

KnownType type_attribute(const Node& node, std::string_view name) {
  const auto* number = std::get_if<int64_t>(node.attribute(name));
  return number != nullptr ? element_type_from_onnx(*number) : std::nullopt;
}

void add_contrib(Registry& registry, std::string name, Signature signature,
                 std::function<void(NodeContext&)> lower) {
  registry.add({std::move(name), 1, std::move(signature), std::move(lower), kContribDomain, 1});
}

void add_contrib_on_host(Registry& registry, std::string name, Signature signature,
                         std::function<void(HostContext&)> run) {
  registry.add({std::move(name), 1, std::move(signature), nullptr, kContribDomain, 1, std::move(run)});
}

void add_ml(Registry& registry, Operator entry) {
  constexpr int64_t kNewestMlOpset = 5;
  entry.domain = "ai.onnx.ml";
  entry.newest = kNewestMlOpset;
  registry.add(std::move(entry));
}

std::optional<Tensor> optional_input(const NodeContext& node, size_t position) {
  return node.has_input(position) ? std::optional(node.input(position)) : std::nullopt;
}

std::vector<int64_t> sizes_attribute(const NodeContext& node, std::string_view name, size_t count,
                                     int64_t least) {
  std::vector<int64_t> sizes = node.integers(name);
  if (sizes.empty()) sizes.assign(count, least);
  require_count(sizes.size(), count, name);
  for (const int64_t size : sizes) {
    if (size < least || size > INT32_MAX)
      fail<ModelError>("{} is {}, but each must be from {} to {}", name, sizes, least, INT32_MAX);
  }
  return sizes;
}

Tensor plus_input(NodeContext& node, const Tensor& x, size_t position) {
  return node.has_input(position) ? node.apply("Add", {x, node.input(position)}) : x;
}

bool has_output(const NodeContext& node, size_t position) {
  return position < node.output_count() && !node.node().outputs[position].empty();
}

size_t resolve_axis(int64_t axis, size_t rank) {
  const auto count = static_cast<int64_t>(rank);
  if (axis < -count || axis >= count) fail<ModelError>("axis {} is out of range for {} axes", axis, rank);
  return axis < 0 ? axis + count : axis;
}

std::vector<size_t> resolve_axes(const std::vector<int64_t>& axes, size_t rank) {
  std::vector<size_t> resolved;
  for (const int64_t axis : axes) {
    resolved.push_back(resolve_axis(axis, rank));
    if (std::ranges::count(resolved, resolved.back()) > 1)
      fail<ModelError>("the axes {} name one twice", axes);
  }
  return resolved;
}

std::vector<size_t> axis_range(size_t first, size_t end) {
  std::vector<size_t> axes(std::max(first, end) - first);
  std::iota(axes.begin(), axes.end(), first);
  return axes;
}

Indices part(const Indices& list, size_t first, size_t end) {
  Indices taken;
  for (size_t position = first; position < std::min(end, list.size()); ++position)
    taken.push_back(list[position]);
  return taken;
}

Indices replaced(Indices list, size_t position, const Expr& value) {
  list.at(position) = value;
  return list;
}

void require_rank(const Tensor& tensor, size_t least, size_t most) {
  if (tensor.rank() >= least && tensor.rank() <= most) return;
  const std::string_view bound = least == most ? "exactly" : tensor.rank() < least ? "at least" : "at most";
  fail<ModelError>("the input of shape {} must have {} {} axes", example_shape(tensor.shape()), bound,
                   tensor.rank() < least ? least : most);
}

void require_shape(NodeContext& node, const Tensor& tensor, const Shape& shape, std::string_view what) {
  bool fits = tensor.rank() == shape.size();
  for (size_t axis = 0; fits && axis < shape.size(); ++axis)
    fits = node.decide(equal(tensor.shape()[axis], shape[axis]));
  if (!fits) {
    fail<ModelError>("{} has the shape {}, but {} is needed", what, example_shape(tensor.shape()),
                     example_shape(shape));
  }
}

void require_count(size_t count, size_t expected, std::string_view what) {
  if (count != expected) fail<ModelError>("{} has {} values, but {} are needed", what, count, expected);
}

Tensor map_elements(const Tensor& tensor, const std::function<Expr(const Expr&)>& function) {
  return ir::map(tensor.shape(), [&](const Indices& at) { return function(tensor(at)); });
}

Expr widened(const Expr& value) {
  return is_16_bit_float(value.type().element) ? cast(float32, value) : value;
}

Tensor transposed(const Tensor& x, const std::vector<size_t>& order) {
  Shape shape;
  for (const size_t axis : order) shape.push_back(x.shape()[axis]);
  return ir::map(shape, [&](const Indices& at) {
    Indices source = at;
    for (size_t axis = 0; axis < order.size(); ++axis) source[order[axis]] = at[axis];
    return x(source);
  });
}

Expr load_or_zero(const Tensor& x, const Indices& at) {
  Expr is_inside = expr::boolean(true);
  for (size_t axis = 0; axis < at.size(); ++axis)
    is_inside = is_inside && in_range(at[axis], x.shape()[axis]);
  return select(is_inside, x(at), 0);
}

Tensor combine(NodeContext& node, const Tensor& a, const Tensor& b,
               const std::function<Expr(const Expr&, const Expr&)>& function) {
  return ir::elementwise(node.guards(), {a, b},
                         [&](const std::vector<Expr>& x) { return function(x[0], x[1]); });
}

void check_all(NodeContext& node, const Shape& shape, const std::function<Expr(const Indices&)>& is_valid,
               std::string_view fault) {
  const Tensor invalid_count = ir::reduce(
      Reducer::sum, {}, shape, [&](const Indices&, const Indices& at) { return cast(int32, !is_valid(at)); });
  node.check_data(invalid_count, text("{}; check the values of the model's inputs", fault));
}

Tensor as_floats(const Tensor& x) {
  return is_float(x.type()) ? x : converted(x, bit_size(x.type()) >= 32 ? float64 : float32);
}

std::function<void(NodeContext&)> lower_as(std::string op_type) {
  return [op_type = std::move(op_type)](NodeContext& node) {
    OptionalTensors inputs;
    while (inputs.size() < node.node().inputs.size()) inputs.push_back(optional_input(node, inputs.size()));
    node.set_output(node.apply(op_type, std::move(inputs), node.node().attributes));
  };
}

Tensor with_trailing_axes(const Tensor& tensor, size_t rank) {
  Shape shape = tensor.shape();
  shape.resize(std::max(rank, shape.size()), 1);
  return ir::reshape(tensor, std::move(shape));
}

}  // namespace pumice::onnx::ops
