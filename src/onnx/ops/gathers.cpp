// Operators that read at indices which are themselves data.
#include "onnx/ops/common.hpp"

namespace pumice::onnx::ops {
namespace {

/// An index that may count from the end.
Expr resolve_index(const Expr& element, const Expr& size) {
  const Expr index = to_index(element);
  return select(less(index, 0), index + size, index);
}

/// The message serves every run, so it cannot give a dynamic size.
std::vector<std::string> describe_sizes(const Shape& shape) {
  std::vector<std::string> sizes;
  for (const Expr& size : shape) sizes.push_back(size.as_int() ? to_string(size) : "?");
  return sizes;
}

/// Holds each index to the size of its axis: at once if the indices are known, or else in each run.
/// `size_at` gets a position in `indices`.
void require_in_range(NodeContext& node, const Tensor& indices,
                      const std::function<Expr(const Indices&)>& size_at) {
  const auto is_valid = [&](const Expr& element, const Indices& at) {
    return less_equal(-size_at(at), to_index(element)) && less(to_index(element), size_at(at));
  };
  if (const auto known = ir::known_elements(indices)) {
    for (size_t position = 0; position < known->size(); ++position) {
      const Indices at = ir::unflatten(position, indices.shape());
      const Expr& element = (*known)[position];
      node.require(is_valid(element, at), "the index {} is out of range for an axis of size {}",
                   expr::example_value(element), expr::example_value(size_at(at)));
    }
    return;
  }
  const Tensor invalid_count =
      ir::reduce(Reducer::sum, {}, indices.shape(),
                 [&](const Indices&, const Indices& at) { return cast(int32, !is_valid(indices(at), at)); });
  node.check_data(
      invalid_count,
      text("an index is out of range for the data of shape {}; check the values of the model's inputs",
           describe_sizes(node.input(0).shape())));
}

void lower_gather(NodeContext& node) {
  const Tensor& data = node.input(0);
  const Tensor& indices = node.input(1);
  const size_t axis = resolve_axis(node.integer("axis"), data.rank());
  const Expr& size = data.shape()[axis];
  require_in_range(node, indices, [&](const Indices&) { return size; });
  const size_t after = axis + indices.rank();
  const Shape shape = joined({part(data.shape(), 0, axis), indices.shape(), part(data.shape(), axis + 1)});
  node.set_output(ir::map(shape, [&](const Indices& at) {
    return data(
        joined({part(at, 0, axis), {resolve_index(indices(part(at, axis, after)), size)}, part(at, after)}));
  }));
}

void lower_gather_elements(NodeContext& node) {
  const Tensor& data = node.input(0);
  const Tensor& indices = node.input(1);
  const size_t axis = resolve_axis(node.integer("axis"), data.rank());
  require_rank(indices, data.rank(), data.rank());
  for (size_t other = 0; other < data.rank(); ++other) {
    if (other == axis) continue;
    node.require(less_equal(indices.shape()[other], data.shape()[other]),
                 "the indices are longer than the data on axis {}", other);
  }
  const Expr& size = data.shape()[axis];
  require_in_range(node, indices, [&](const Indices&) { return size; });
  node.set_output(ir::map(indices.shape(), [&](const Indices& at) {
    return data(replaced(at, axis, resolve_index(indices(at), size)));
  }));
}

void lower_gather_nd(NodeContext& node) {
  const Tensor& data = node.input(0);
  const Tensor& indices = node.input(1);
  require_rank(indices, 1);
  const size_t last = indices.rank() - 1;
  const auto batch = static_cast<size_t>(node.integer("batch_dims"));
  const auto depth = static_cast<size_t>(node.guards().freeze(indices.shape()[last]));
  if (batch > last || batch + depth > data.rank())
    fail<ModelError>("its indices and batch_dims name more axes than there are");
  require_shape(node, indices, joined({part(data.shape(), 0, batch), part(indices.shape(), batch)}),
                "the input indices");
  const Shape indexed = part(data.shape(), batch, batch + depth);
  require_in_range(node, indices, [&](const Indices& at) {
    Expr size = 0;
    for (size_t axis = 0; axis < depth; ++axis) size = select(equal(at.back(), axis), indexed[axis], size);
    return size;
  });
  node.set_output(ir::map(
      joined({part(indices.shape(), 0, last), part(data.shape(), batch + depth)}), [&](const Indices& at) {
        Indices source = part(at, 0, batch);
        for (size_t axis = 0; axis < depth; ++axis) {
          source.push_back(resolve_index(indices(joined({part(at, 0, last), {axis}})), indexed[axis]));
        }
        return data(joined({source, part(at, last)}));
      }));
}

/// An index out of range is allowed, and matches no position.
void lower_one_hot(NodeContext& node) {
  const Tensor& indices = node.input(0);
  const Expr depth = to_index(node.known_scalar(1));
  node.require(less(0, depth), "its depth is not positive");
  const Tensor& values = node.input(2);
  require_shape(node, values, {2}, "the input values");
  const size_t axis = resolve_axis(node.integer("axis", -1), indices.rank() + 1);
  node.set_output(ir::map(
      joined({part(indices.shape(), 0, axis), {depth}, part(indices.shape(), axis)}), [&](const Indices& at) {
        const Expr hot = resolve_index(indices(joined({part(at, 0, axis), part(at, axis + 1)})), depth);
        return select(equal(hot, at[axis]), values({1}), values({0}));
      }));
}

}  // namespace

void add_gathers(Registry& registry) {
  constexpr AttributeRule kAxis{"axis", Kind::integer};
  const std::vector<Parameter> indexed{{"data", kAnyT}, {"indices", kIndexTypes}};
  const std::vector<Parameter> result{{"output", kAnyT}};
  registry.add({"Gather", 1, {indexed, result, {kAxis}}, lower_gather});
  registry.add({"GatherElements", 11, {indexed, result, {kAxis}}, lower_gather_elements});
  registry.add({"GatherND", 11, {indexed, result, {{"batch_dims", Kind::integer}}}, lower_gather_nd});
  registry.add({"OneHot",
                9,
                {{{"indices", kNumbers}, {"depth", kNumbers}, {"values", kAnyT}}, result, {kAxis}},
                lower_one_hot});
}

}  // namespace pumice::onnx::ops
