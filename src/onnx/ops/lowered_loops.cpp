// Lowers Loop and Scan to recurrences. Whatever does not suit that is deferred to the host, which also
// reports the faults of a model.
#include <algorithm>

#include "onnx/ops/loops.hpp"

namespace pumice::onnx::ops {
namespace {

using Tensors = std::vector<Tensor>;

void defer_unless(bool condition) {
  if (!condition) NodeContext::defer_to_host();
}

Tensors tensors_between(const NodeContext& node, size_t first, size_t end) {
  Tensors tensors;
  for (size_t i = first; i < end; ++i) tensors.push_back(node.input(i));
  return tensors;
}

/// Every iteration is recorded, so this bounds the memory and the time that the recording takes.
void require_few_iterations(NodeContext& node, const Expr& iterations) {
  constexpr int64_t kMostRecordedNodes = 1 << 18;
  const int64_t most = kMostRecordedNodes / (std::ssize(node.subgraph("body").nodes) + 1);
  defer_unless(node.decide(less(0, iterations) && less_equal(iterations, most)));
}

Tensors lower_body(NodeContext& node, const Tensors& inputs) {
  const Graph& body = node.subgraph("body");
  defer_unless(inputs.size() == body.inputs.size());
  for (size_t i = 0; i < inputs.size(); ++i) {
    const ValueInfo& declared = body.inputs[i].info;
    defer_unless(!body.inputs[i].has_type ||
                 (declared.type == inputs[i].type() && declared.kind == ValueKind::tensor));
  }
  // A body returns 16-bit floats rounded, as it does when the host runs it. A value that it only passes on is
  // left as it is, so that it stays the same tensor.
  Tensors outputs = node.inline_subgraph(body, inputs);
  for (Tensor& output : outputs) {
    if (is_16_bit_float(output.type()) && std::ranges::count(inputs, output) == 0)
      output = map_elements(output, [](const Expr& x) { return expr::apply(Op::round_to_type, {x}); });
  }
  return outputs;
}

/// Divides the body's outputs into the next values of `carried`, and the scan outputs.
ir::StepResults step_results(NodeContext& node, const Tensors& carried, std::span<const Tensor> outputs) {
  defer_unless(carried.size() <= outputs.size() && node.output_count() <= outputs.size());
  for (const Tensor& output : outputs) defer_unless(bit_size(output.type()) >= 8);
  for (size_t i = 0; i < carried.size(); ++i) {
    defer_unless(outputs[i].type() == carried[i].type() && outputs[i].rank() == carried[i].rank());
    for (size_t axis = 0; axis < carried[i].rank(); ++axis)
      defer_unless(node.decide(equal(outputs[i].shape()[axis], carried[i].shape()[axis])));
  }
  const auto first_scan_output = outputs.begin() + std::ssize(carried);
  return {{outputs.begin(), first_scan_output}, {first_scan_output, outputs.end()}};
}

Tensor body_scalar(const NodeContext& node, size_t input, const Expr& value) {
  return ir::map(Shape(is_declared_as_vector(node.subgraph("body"), input) ? 1 : 0, 1),
                 [&](const Indices&) { return value; });
}

Expr mirrored_if(int64_t direction, const Expr& index, const Expr& length) {
  return direction != 0 ? length - 1 - index : index;
}

}  // namespace

void lower_loop(NodeContext& node) {
  const auto is_scalar = [&](size_t input) { return node.decide(equal(node.input(input).size(), 1)); };
  defer_unless(node.has_input(0) && is_scalar(0));
  const Expr iterations = to_index(node.known_scalar(0));
  require_few_iterations(node, iterations);
  defer_unless(!node.has_input(1) || (is_scalar(1) && node.decide(node.known_scalar(1))));

  const auto iterate = [&](const Tensors& carried, const Expr& step) {
    Tensors inputs{body_scalar(node, 0, step), body_scalar(node, 1, expr::boolean(true))};
    inputs.insert(inputs.end(), carried.begin(), carried.end());
    const Tensors outputs = lower_body(node, inputs);
    defer_unless(!outputs.empty() && outputs.front().type() == boolean);
    const std::optional<std::vector<Expr>> goes_on = ir::known_elements(outputs.front());
    defer_unless(goes_on && goes_on->size() == 1 && !ir::uses_step(goes_on->front()) &&
                 node.decide(goes_on->front()));
    return step_results(node, carried, std::span(outputs).subspan(1));
  };
  const ir::Recurrence loop =
      node.lower_loop(tensors_between(node, 2, node.node().inputs.size()), max(iterations, 0), iterate);
  for (size_t i = 0; i < loop.last.size(); ++i) node.set_output(loop.last[i], i);
  for (size_t i = 0; i < loop.collected.size(); ++i) node.set_output(loop.collected[i], loop.last.size() + i);
}

void lower_scan(NodeContext& node) {
  const size_t count = node.node().inputs.size();
  const size_t states = count - scanned_count(node, count);
  const Tensors scanned = tensors_between(node, states, count);
  const std::vector<int64_t> directions = one_each(node, "scan_input_directions", scanned.size());
  std::vector<size_t> axes;
  for (const int64_t axis : one_each(node, "scan_input_axes", scanned.size()))
    axes.push_back(resolve_axis(axis, scanned[axes.size()].rank()));
  const Expr length = scanned.front().shape()[axes.front()];
  for (size_t i = 0; i < scanned.size(); ++i)
    defer_unless(node.decide(equal(scanned[i].shape()[axes[i]], length)));
  require_few_iterations(node, length);

  const auto iterate = [&](const Tensors& carried, const Expr& step) {
    Tensors inputs = carried;
    for (size_t i = 0; i < scanned.size(); ++i) {
      const Shape& shape = scanned[i].shape();
      inputs.push_back(
          ir::map(joined({part(shape, 0, axes[i]), part(shape, axes[i] + 1)}), [&](const Indices& at) {
            return scanned[i](joined(
                {part(at, 0, axes[i]), {mirrored_if(directions[i], step, length)}, part(at, axes[i])}));
          }));
    }
    return step_results(node, carried, lower_body(node, inputs));
  };
  const ir::Recurrence loop = node.lower_loop(tensors_between(node, 0, states), length, iterate);
  for (size_t i = 0; i < states; ++i) node.set_output(loop.last[i], i);
  const std::vector<int64_t> output_axes = one_each(node, "scan_output_axes", loop.collected.size());
  const std::vector<int64_t> output_directions =
      one_each(node, "scan_output_directions", loop.collected.size());
  for (size_t i = 0; i < loop.collected.size(); ++i) {
    const Tensor& all = loop.collected[i];
    const size_t axis = resolve_axis(output_axes[i], all.rank());
    const Shape shape = joined({part(all.shape(), 1, axis + 1), {length}, part(all.shape(), axis + 1)});
    const auto element = [&](const Indices& at) {
      return all(joined(
          {{mirrored_if(output_directions[i], at[axis], length)}, part(at, 0, axis), part(at, axis + 1)}));
    };
    node.set_output(ir::map(shape, element), states + i);
  }
}

}  // namespace pumice::onnx::ops
