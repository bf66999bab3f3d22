// Gather and related operators, which read at indices that come from another tensor.
#include "onnx/ops/gathers.hpp"

namespace pumice::onnx::ops {
namespace {

/// The sizes of a shape as text for a run-time error message. The message is written once, during lowering,
/// for all runs, so a dynamic size is shown as "?".
std::vector<std::string> describe_sizes(const Shape& shape) {
  std::vector<std::string> sizes;
  for (const Expr& size : shape) sizes.push_back(size.as_int() ? to_string(size) : "?");
  return sizes;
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
  const ElementIndices sources(node);
  node.set_output(ir::map(indices.shape(), [&](const Indices& at) { return data(sources(at)); }));
}

void lower_gather_nd(NodeContext& node) {
  const Tensor& data = node.input(0);
  const SliceIndices sources(node, static_cast<size_t>(node.integer("batch_dims")));
  node.set_output(ir::map(sources.shape(), [&](const Indices& at) { return data(sources(at)); }));
}

void lower_reverse_sequence(NodeContext& node) {
  const Tensor& x = node.input(0);
  const Tensor& lengths = node.input(1);
  require_rank(x, 2);
  const std::vector<size_t> axes =
      resolve_axes({node.integer("batch_axis", 1), node.integer("time_axis", 0)}, 2);
  const size_t time = axes[1];
  require_shape(node, lengths, {x.shape()[axes[0]]}, "the input sequence_lens");
  check_all(
      node, lengths.shape(),
      [&](const Indices& at) { return in_range(to_index(lengths(at)), x.shape()[time] + 1); },
      "a sequence length is out of range");
  node.set_output(ir::map(x.shape(), [&](const Indices& at) {
    const Expr length = to_index(lengths({at[axes[0]]}));
    return x(replaced(at, time, select(less(at[time], length), length - 1 - at[time], at[time])));
  }));
}

/// In OneHot, an index out of range is not an error: it matches no position, so its row holds only the "off"
/// value.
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
  check_all(
      node, indices.shape(), [&](const Indices& at) { return is_valid(indices(at), at); },
      text("an index is out of range for the data of shape {}", describe_sizes(node.input(0).shape())));
}

ElementIndices::ElementIndices(NodeContext& node)
    : data_shape_(node.input(0).shape()),
      indices_(node.input(1)),
      axis_(resolve_axis(node.integer("axis"), data_shape_.size())) {
  require_rank(indices_, data_shape_.size(), data_shape_.size());
  for (size_t other = 0; other < data_shape_.size(); ++other) {
    if (other == axis_) continue;
    node.require(less_equal(indices_.shape()[other], data_shape_[other]),
                 "the indices are longer than the data on axis {}", other);
  }
  require_in_range(node, indices_, [&](const Indices&) { return data_shape_[axis_]; });
}

Indices ElementIndices::operator()(const Indices& at) const {
  return replaced(at, axis_, resolve_index(indices_(at), data_shape_[axis_]));
}

SliceIndices::SliceIndices(NodeContext& node, size_t batch_axes)
    : indices_(node.input(1)), batch_axes_(batch_axes) {
  const Shape& data = node.input(0).shape();
  require_rank(indices_, 1);
  const auto depth = static_cast<size_t>(node.guards().freeze(indices_.shape().back()));
  if (batch_axes >= indices_.rank() || batch_axes + depth > data.size())
    fail<ModelError>("its indices and batch_dims name more axes than there are");
  require_shape(node, indices_, joined({part(data, 0, batch_axes), part(indices_.shape(), batch_axes)}),
                "the input indices");
  indexed_ = part(data, batch_axes, batch_axes + depth);
  slice_ = part(data, batch_axes + depth);
  require_in_range(node, indices_, [&](const Indices& at) {
    Expr size = 0;
    for (size_t axis = 0; axis < depth; ++axis) size = select(equal(at.back(), axis), indexed_[axis], size);
    return size;
  });
}

Indices SliceIndices::operator()(const Indices& at) const {
  const size_t last = indices_.rank() - 1;
  Indices source = part(at, 0, batch_axes_);
  for (size_t axis = 0; axis < indexed_.size(); ++axis) {
    source.push_back(resolve_index(indices_(joined({part(at, 0, last), {axis}})), indexed_[axis]));
  }
  return joined({source, part(at, last)});
}

void add_gathers(Registry& registry) {
  constexpr AttributeRule kAxis{"axis", Kind::integer};
  const std::vector<Parameter> indexed{{"data", kAnyT}, {"indices", kIndexTypes}};
  const std::vector<Parameter> result{{"output", kAnyT}};
  registry.add({"Gather", 1, {indexed, result, {kAxis}}, lower_gather});
  registry.add({"GatherElements", 11, {indexed, result, {kAxis}}, lower_gather_elements});
  registry.add({"GatherND", 11, {indexed, result, {{"batch_dims", Kind::integer}}}, lower_gather_nd});
  registry.add({"ReverseSequence",
                10,
                {{{"input", kAnyT}, {"sequence_lens", kInt64}},
                 result,
                 {{"batch_axis", Kind::integer}, {"time_axis", Kind::integer}}},
                lower_reverse_sequence});
  registry.add({"OneHot",
                9,
                {{{"indices", kNumbers}, {"depth", kNumbers}, {"values", kAnyT}}, result, {kAxis}},
                lower_one_hot});
}

}  // namespace pumice::onnx::ops
