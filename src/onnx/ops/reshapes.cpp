// Operators that keep every element, and rearrange or repeat them.
#include <algorithm>
#include <utility>

#include "onnx/ops/common.hpp"

namespace pumice::onnx::ops {
namespace {

Expr product_without_zeros(Shape shape) {
  for (Expr& size : shape) size = max(size, 1);
  return expr::product(shape);
}

void lower_reshape(NodeContext& node) {
  const Tensor& x = node.input(0);
  const Shape wanted = node.known_indices(1);
  const auto require = [&](const Expr& condition) {
    node.require(condition, "the input cannot take the shape {}", example_shape(wanted));
  };
  Shape shape = wanted;
  std::optional<size_t> inferred;
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    if (axis < x.rank() && shape[axis] == x.shape()[axis]) continue;
    if (node.decide(less(shape[axis], 0))) {
      require(equal(shape[axis], -1) && expr::boolean(!inferred));
      inferred = axis;
      shape[axis] = 1;
    } else if (!node.flag("allowzero") && node.decide(equal(shape[axis], 0))) {
      require(expr::boolean(axis < x.rank()));
      shape[axis] = x.shape()[axis];
    }
  }
  if (inferred) {
    const Expr others = expr::product(shape);
    if (node.decide(less(0, others))) {
      shape[*inferred] = x.size() / others;
    } else {
      // The other sizes include a 0, so any size for the -1 axis would fit. ONNX Runtime picks the size that
      // makes the product of the non-zero sizes the same as in the input.
      require(expr::boolean(node.flag("allowzero")) &&
              equal(product_without_zeros(x.shape()) % product_without_zeros(shape), 0));
      shape[*inferred] = product_without_zeros(x.shape()) / product_without_zeros(shape);
    }
  }
  require(equal(expr::product(shape), x.size()));
  node.set_output(ir::reshape(x, shape));
}

void lower_flatten(NodeContext& node) {
  const Tensor& x = node.input(0);
  const int64_t given = node.integer("axis", 1);
  const size_t axis = std::cmp_equal(given, x.rank()) ? x.rank() : resolve_axis(given, x.rank());
  node.set_output(
      ir::reshape(x, {expr::product(part(x.shape(), 0, axis)), expr::product(part(x.shape(), axis))}));
}

void lower_squeeze(NodeContext& node) {
  const Tensor& x = node.input(0);
  const std::vector<size_t> axes = resolve_axes(node.freeze(node.list("axes", 1)), x.rank());
  Shape shape;
  for (size_t axis = 0; axis < x.rank(); ++axis) {
    const Expr is_one = equal(x.shape()[axis], 1);
    if (std::ranges::count(axes, axis) > 0) {
      node.require(is_one, "axis {} does not have the size 1", axis);
    } else if (!axes.empty() || !node.decide(is_one)) {
      shape.push_back(x.shape()[axis]);
    }
  }
  node.set_output(ir::reshape(x, shape));
}

void lower_unsqueeze(NodeContext& node) {
  const Tensor& x = node.input(0);
  const std::vector<int64_t> given = node.freeze(node.list("axes", 1));
  const size_t rank = x.rank() + given.size();
  const std::vector<size_t> axes = resolve_axes(given, rank);
  Shape shape;
  for (size_t next = 0; shape.size() < rank;) {
    shape.push_back(std::ranges::count(axes, shape.size()) > 0 ? 1 : x.shape()[next++]);
  }
  node.set_output(ir::reshape(x, shape));
}

void lower_transpose(NodeContext& node) {
  const Tensor& x = node.input(0);
  std::vector<size_t> order = resolve_axes(node.integers("perm"), x.rank());
  if (order.empty()) {
    order = axis_range(0, x.rank());
    std::ranges::reverse(order);
  }
  require_count(order.size(), x.rank(), "perm");
  node.set_output(transposed(x, order));
}

void lower_expand(NodeContext& node) {
  const Tensor& x = node.input(0);
  const Shape shape = ir::broadcast_shapes(node.guards(), x.shape(), node.known_sizes(1));
  node.set_output(
      ir::map(shape, [&](const Indices& at) { return ir::load_broadcast(node.guards(), x, shape, at); }));
}

void lower_tile(NodeContext& node) {
  const Tensor& x = node.input(0);
  Shape shape = node.known_sizes(1);
  require_count(shape.size(), x.rank(), "repeats");
  for (size_t axis = 0; axis < x.rank(); ++axis) shape[axis] = shape[axis] * x.shape()[axis];
  node.set_output(ir::map(shape, [&](const Indices& at) {
    Indices source;
    // The divisor is positive whenever this is evaluated: if an input axis is empty, so is the output.
    for (size_t axis = 0; axis < x.rank(); ++axis) source.push_back(at[axis] % x.shape()[axis]);
    return x(source);
  }));
}

void lower_depth_to_space(NodeContext& node) {
  const Tensor& x = node.input(0);
  require_rank(x, 4, 4);
  const int64_t block = node.count("blocksize");
  const Shape& in = x.shape();
  node.require(equal(in[1] % (block * block), 0), "the channels do not divide into blocks of {0} by {0}",
               block);
  const Expr depth = in[1] / (block * block);
  const bool depth_first = node.string("mode", "DCR") == "DCR";
  node.set_output(ir::map({in[0], depth, in[2] * block, in[3] * block}, [&](const Indices& at) {
    const Expr in_block = (at[2] % block * block) + (at[3] % block);
    const Expr channel = depth_first ? (in_block * depth) + at[1] : (at[1] * (block * block)) + in_block;
    return x({at[0], channel, at[2] / block, at[3] / block});
  }));
}

void lower_space_to_depth(NodeContext& node) {
  const Tensor& x = node.input(0);
  require_rank(x, 4, 4);
  const int64_t block = node.count("blocksize");
  const Shape& in = x.shape();
  node.require(equal(in[2] % block, 0) && equal(in[3] % block, 0),
               "the image does not divide into blocks of {0} by {0}", block);
  const Expr height = in[2] / block;
  const Expr width = in[3] / block;
  const bool depth_first = node.string("mode", "DCR") == "DCR";
  const Tensor blocks =
      transposed(ir::reshape(x, {in[0], in[1], height, block, width, block}),
                 depth_first ? std::vector<size_t>{0, 3, 5, 1, 2, 4} : std::vector<size_t>{0, 1, 3, 5, 2, 4});
  node.set_output(ir::reshape(blocks, {in[0], in[1] * (block * block), height, width}));
}

/// The signature of an operator that takes a tensor and an int64 list called `name`, and returns a tensor.
Signature with_list(std::string_view name, Presence presence = required,
                    std::vector<AttributeRule> attributes = {}) {
  return {{{"data", kAnyT}, {name, kInt64, presence}}, {{"output", kAnyT}}, std::move(attributes)};
}

}  // namespace

void add_reshapes(Registry& registry) {
  registry.add({"Reshape", 5, with_list("shape", required, {{"allowzero", Kind::integer}}), lower_reshape});
  registry.add({"Flatten", 1, unary_signature(kAllTypes, {{"axis", Kind::integer}}), lower_flatten});
  registry.add({"Squeeze", 1, unary_signature(kAllTypes, {{"axes", Kind::integers}}), lower_squeeze});
  registry.add({"Squeeze", 13, with_list("axes", optional), lower_squeeze});
  registry.add({"Unsqueeze", 1, unary_signature(kAllTypes, {{"axes", Kind::integers, "", required}}),
                lower_unsqueeze});
  registry.add({"Unsqueeze", 13, with_list("axes"), lower_unsqueeze});
  registry.add({"Transpose", 1, unary_signature(kAllTypes, {{"perm", Kind::integers}}), lower_transpose});
  registry.add({"Expand", 8, with_list("shape"), lower_expand});
  registry.add({"Tile", 6, with_list("repeats"), lower_tile});
  const Signature in_blocks = unary_signature(
      kAllTypes, {{"blocksize", Kind::integer, "", required}, {"mode", Kind::string, "DCR|CRD"}});
  registry.add({"DepthToSpace", 1, in_blocks, lower_depth_to_space});
  registry.add({"SpaceToDepth", 1, in_blocks, lower_space_to_depth});
}

}  // namespace pumice::onnx::ops
