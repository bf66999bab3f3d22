// Control-flow operators: If, and what it shares with the loops of loops.hpp.
#include "onnx/ops/loops.hpp"

namespace pumice::onnx::ops {
namespace {

const Graph& branch(const NodeView& node, bool condition) {
  const Graph& graph = node.subgraph(condition ? "then_branch" : "else_branch");
  require_count(graph.inputs.size(), 0, "the list of its branch's inputs");
  return graph;
}

void lower_if(NodeContext& node) {
  const std::vector<Tensor> outputs = node.inline_subgraph(branch(node, node.decide(node.known_scalar(0))));
  require_outputs(node, outputs.size());
  for (size_t i = 0; i < outputs.size(); ++i) node.set_output(outputs[i], i);
}

void run_if(HostContext& node) {
  set_outputs(node, node.run_subgraph(branch(node, is_true(node.input(0))), {}, 0));
}

}  // namespace

void require_outputs(const NodeView& node, size_t available) {
  if (node.output_count() > available) {
    fail<ModelError>("it has {} outputs, but its subgraph gives {}", node.output_count(), available);
  }
}

void set_outputs(HostContext& node, const Operands& outputs) {
  require_outputs(node, outputs.size());
  for (size_t i = 0; i < outputs.size(); ++i) node.set_operand(outputs[i], i);
}

bool is_true(const Value& condition) {
  return element_as_int(only_number(condition, "its condition"), 0) != 0;
}

std::vector<int64_t> one_each(const NodeView& node, std::string_view attribute, size_t count) {
  std::vector<int64_t> values = node.integers(attribute, std::vector<int64_t>(count));
  require_count(values.size(), count, text("its attribute {}", attribute));
  return values;
}

size_t scanned_count(const NodeView& node, size_t input_count) {
  const auto count = static_cast<size_t>(node.count("num_scan_inputs"));
  if (count > input_count) fail<ModelError>("it scans {} inputs, but has only {}", count, input_count);
  return count;
}

bool is_declared_as_vector(const Graph& body, size_t input) {
  if (input >= body.inputs.size()) return false;
  const std::optional<std::vector<Dimension>>& shape = body.inputs[input].info.shape;
  return shape && !shape->empty();
}

void add_control_flow(Registry& registry) {
  constexpr Types kValues = kAnyValue;
  constexpr Parameter kOutputs{"outputs", kValues, variadic};
  constexpr AttributeRule kBody{"body", Kind::graph, "", required};
  constexpr AttributeRule kScanned{"num_scan_inputs", Kind::integer, "", required};
  registry.add({.name = "If",
                .signature = {{{"cond", kBoolean}},
                              {kOutputs},
                              {{"then_branch", Kind::graph, "", required},
                               {"else_branch", Kind::graph, "", required}}},
                .lower = lower_if,
                .run_on_host = run_if});
  registry.add({.name = "Loop",
                .signature = {{{"M", kInt64, optional},
                               {"cond", kBoolean, optional},
                               {"v_initial", kValues, any_number}},
                              {kOutputs},
                              {kBody}},
                .lower = lower_loop,
                .run_on_host = run_loop});
  registry.add({.name = "Scan",
                .since = 8,
                .signature = {{{"sequence_lens", kInt64, optional}, {"inputs", kValues, variadic}},
                              {kOutputs},
                              {kBody, kScanned, {"directions", Kind::integers}}},
                .run_on_host = run_batched_scan,
                .only_passes_tensors_on = true});
  registry.add({.name = "Scan",
                .since = 9,
                .signature = {{{"inputs", kValues, variadic}},
                              {kOutputs},
                              {kBody,
                               kScanned,
                               {"scan_input_axes", Kind::integers},
                               {"scan_input_directions", Kind::integers},
                               {"scan_output_axes", Kind::integers},
                               {"scan_output_directions", Kind::integers}}},
                .lower = lower_scan,
                .run_on_host = run_scan});
  registry.add({.name = "SequenceMap",
                .since = 17,
                .signature = {{{"inputs", kValues, variadic}}, {kOutputs}, {kBody}},
                .run_on_host = run_sequence_map,
                .only_passes_tensors_on = true});
}

}  // namespace pumice::onnx::ops
