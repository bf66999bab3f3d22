#include "onnx/ops/window.hpp"

namespace pumice::onnx::ops {
namespace {

bool pads_to_same_size(const NodeContext& node) { return node.string("auto_pad", "").starts_with("SAME"); }

/// Splits the total padding `wanted` evenly between the two ends of the axis. If the total is odd, the extra
/// element goes at the end for SAME_UPPER, and at the start otherwise.
void share_padding(const NodeContext& node, const Expr& wanted, WindowAxis& axis) {
  const Expr total = max(wanted, 0);
  axis.pad_before = node.string("auto_pad", "") == "SAME_UPPER" ? total / 2 : total - (total / 2);
  axis.pad_after = total - axis.pad_before;
}

/// How far the window can slide: the length of the padded input minus the span of the window.
Expr slack_of(const WindowAxis& axis) { return axis.input + axis.pad_before + axis.pad_after - axis.reach(); }

Expr position_count(const WindowAxis& axis, bool ceil_mode) {
  const Expr slack = slack_of(axis);
  if (!ceil_mode) return (slack / axis.stride) + 1;
  // With ceil_mode, the last window may reach beyond the padding, but it must not start beyond the end of the
  // input.
  return min(ceil_div(slack, axis.stride) + 1, ceil_div(axis.input + axis.pad_before, axis.stride));
}

}  // namespace

std::vector<AttributeRule> window_attributes(std::vector<AttributeRule> own) {
  own.insert(own.end(), {{"auto_pad", Kind::string, "|NOTSET|SAME_UPPER|SAME_LOWER|VALID"},
                         {"dilations", Kind::integers},
                         {"pads", Kind::integers},
                         {"strides", Kind::integers}});
  return own;
}

Window::Window(NodeContext& node, const Shape& input, const Shape& kernel) {
  const size_t rank = input.size();
  const std::vector<int64_t> strides = sizes_attribute(node, "strides", rank, 1);
  const std::vector<int64_t> dilations = sizes_attribute(node, "dilations", rank, 1);
  std::vector<int64_t> pads = sizes_attribute(node, "pads", 2 * rank, 0);
  if (node.string("auto_pad", "") == "VALID") pads.assign(pads.size(), 0);
  for (size_t axis = 0; axis < rank; ++axis) {
    node.require(less(0, kernel[axis]), "its kernel is empty");
    axes_.push_back(
        {input[axis], kernel[axis], strides[axis], dilations[axis], pads[axis], pads[rank + axis]});
  }
}

Window Window::sliding(NodeContext& node, const Shape& input, const Shape& kernel, Overhang overhang) {
  Window window(node, input, kernel);
  for (WindowAxis& axis : window.axes_) {
    if (pads_to_same_size(node)) {
      axis.output = ceil_div(axis.input, axis.stride);
      share_padding(node, ((axis.output - 1) * axis.stride) + axis.reach() - axis.input, axis);
    } else {
      const Expr count = position_count(axis, node.flag("ceil_mode"));
      const bool fits = node.decide(less(0, count));
      if (!fits) {
        node.require(expr::boolean(overhang == Overhang::clipped) && less(0, axis.input) &&
                         less(-axis.stride, slack_of(axis)),
                     "its kernel {} does not fit in the padded input", example_shape(kernel));
      }
      axis.output = fits ? max(count, 0) : 1;
    }
  }
  return window;
}

Window Window::transposed(NodeContext& node, const Shape& input, const Shape& kernel) {
  Window window(node, input, kernel);
  const size_t rank = input.size();
  const std::vector<int64_t> extra = sizes_attribute(node, "output_padding", rank, 0);
  // output_shape should list only the spatial sizes, but some exporters put the batch and channel sizes
  // first.
  const size_t given = node.integers("output_shape").size();
  const std::vector<int64_t> sizes =
      sizes_attribute(node, "output_shape", given == rank + 2 ? given : rank, 0);
  for (size_t position = 0; position < rank; ++position) {
    WindowAxis& axis = window.axes_[position];
    const Expr unpadded = ((axis.input - 1) * axis.stride) + axis.reach() + extra[position];
    if (given != 0 || pads_to_same_size(node)) {
      axis.output = given != 0 ? Expr(sizes[sizes.size() - rank + position]) : axis.input * axis.stride;
      share_padding(node, unpadded - axis.output, axis);
    } else {
      const Expr size = unpadded - axis.pad_before - axis.pad_after;
      node.require(less(0, size), "its pads leave no output");
      axis.output = max(size, 0);
    }
  }
  return window;
}

Shape Window::output() const {
  Shape shape;
  for (const WindowAxis& axis : axes_) shape.push_back(axis.output);
  return shape;
}

Indices Window::source(const Indices& position, const Indices& tap) const {
  Indices indices;
  for (size_t axis = 0; axis < axes_.size(); ++axis)
    indices.push_back(axes_[axis].source(position[axis], tap[axis]));
  return indices;
}

std::pair<Indices, Expr> Window::position_of(const Indices& target, const Indices& tap,
                                             const Shape& extents) const {
  Indices position;
  Expr exists = expr::boolean(true);
  for (size_t axis = 0; axis < axes_.size(); ++axis) {
    const Expr distance = target[axis] - axes_[axis].source(0, tap[axis]);
    position.push_back(distance / axes_[axis].stride);
    exists = exists && equal(distance % axes_[axis].stride, 0) && in_range(position.back(), extents[axis]);
  }
  return {position, exists};
}

Expr Window::contains(const Indices& indices) const {
  Expr inside = expr::boolean(true);
  for (size_t axis = 0; axis < axes_.size(); ++axis)
    inside = inside && in_range(indices[axis], axes_[axis].input);
  return inside;
}

Expr Window::load(const Tensor& x, const Indices& leading, const Indices& position, const Indices& tap,
                  const Expr& padding) const {
  const Indices indices = source(position, tap);
  return select(contains(indices), x(joined({leading, indices})), padding);
}

}  // namespace pumice::onnx::ops
