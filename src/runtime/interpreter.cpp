#include "runtime/interpreter.hpp"

#include <algorithm>

#include "runtime/releaser.hpp"
#include "support/fail.hpp"

namespace pumice::runtime {
namespace {

uint64_t dynamic_axes_of(const ir::Tensor& tensor) {
  uint64_t axes = 0;
  for (size_t axis = 0; axis < std::min<size_t>(tensor.rank(), 64); ++axis) {
    if (!tensor.shape()[axis].as_int()) axes |= uint64_t{1} << axis;
  }
  return axes;
}

}  // namespace

Interpreter::Interpreter(Lowerings& lowerings, const DeviceBindings& bindings, Keeping& keeping,
                         const RunOptions& options)
    : lowerings_(lowerings),
      options_(options),
      log_(lowerings.runner() != nullptr ? &lowerings.runner()->on_host_timing() : nullptr),
      transfers_(lowerings.runner() != nullptr ? &lowerings.runner()->tensors() : nullptr, log_,
                 options.is_cancelled),
      places_(bindings, keeping, transfers_),
      launcher_(lowerings, transfers_, places_, log_, options) {}

std::optional<SegmentRun> Interpreter::run(onnx::Scope& scope, bool returns_early, size_t first_node) {
  const Appendable appendable{places_.keeping().outputs, places_.keeping().reserved_slices};
  std::optional<SegmentRun> last = run_graph({scope, appendable, nullptr, returns_early}, first_node);
  log_.node = nullptr;
  return last;
}

std::optional<SegmentRun> Interpreter::run_graph(const Frame& frame, size_t first_node) {
  onnx::Scope& scope = frame.scope;
  Releaser releaser(scope);
  const std::vector<onnx::Node>& nodes = scope.graph().nodes;
  stop_if_cancelled(options_.is_cancelled);
  for (size_t position = first_node; position < nodes.size();) {
    if (position > 0) stop_if_cancelled(options_.is_cancelled);
    std::optional<LaunchedSegment> launched = run_segment(frame, position);
    if (!launched) {
      const onnx::Node& node = nodes[position++];
      run_on_host(node, scope);
      scope.read_backs.clear();
      releaser.advance(node.outputs, position);
      continue;
    }
    const onnx::Segment& segment = launched->run.segment();
    for (const auto& [name, constant] : segment.constants) scope.set(name, {constant});
    if (scope.is_main() && segment.end == nodes.size() && launched->run.is_on_device()) {
      take_results(*launched, scope, false);
      return std::move(launched->run);
    }
    if (segment.end > position) scope.read_backs.clear();
    launched->run.finish();
    take_results(*launched, scope, true);
    position = segment.end;
    releaser.advance(segment.outputs, position);
  }
  return std::nullopt;
}

std::optional<LaunchedSegment> Interpreter::run_segment(const Frame& frame, size_t position) {
  const onnx::Scope& scope = frame.scope;
  const std::vector<onnx::Node>& nodes = scope.graph().nodes;
  if (needs_host(nodes[position], scope)) return std::nullopt;
  const Appendable none;
  for (bool may_append = true;;) {
    const BoundLowering bound =
        lowerings_.find_or_make(scope, position, may_append ? frame.appendable : none, options_.is_cancelled);
    const onnx::Segment& segment = bound.lowering->segment;
    if (segment.place == onnx::Segment::Place::host) return std::nullopt;
    // A segment is computed for the node that it stops at, or else for the owner of its graph.
    log_.node = segment.end < nodes.size() ? &nodes[segment.end] : frame.owner;
    LaunchedSegment launched = launcher_.launch(bound, scope);
    const SegmentRun& run = launched.run;
    if (!run.is_on_device()) return launched;
    const bool ends_the_model = log_.node == nullptr;
    const bool may_overflow = !run.lowering().loaded->program.overflow_checks.empty();
    if (!ends_the_model || (may_overflow && !frame.returns_early)) wait_for(run);
    if (!(scope.is_main() && places_.keeping().trusts_lengths) && run.broke_an_assumption()) {
      if (run.lowering().caches.assumes_no_padding && run.failed_check() == nullptr) {
        lowerings_.expect_padding(run.lowering());
      } else {
        may_append = false;
      }
      continue;
    }
    if (ends_the_model && frame.returns_early) return launched;
    const std::vector<size_t> overflows = run.overflows();
    if (overflows.empty()) return launched;
    lowerings_.widen(run.lowering(), overflows, Widening::same_kernels);
  }
}

void Interpreter::wait_for(const SegmentRun& run) {
  const RunLog::Start start = log_.start();
  run.wait();
  log_.report(HostTiming::Kind::wait, start);
  if (log_.node != nullptr) ++log_.counts.waits;
}

void Interpreter::finish(const SegmentRun& run) {
  if (!run.has_waited()) wait_for(run);
  run.finish();
}

Value Interpreter::host_result(const SegmentRun& run, size_t position) {
  const RunLog::Start start = log_.start();
  Value value = run.result(position);
  if (run.is_on_device()) log_.report(HostTiming::Kind::download, start, std::ssize(value.bytes()));
  return value;
}

void Interpreter::take_results(const LaunchedSegment& launched, onnx::Scope& scope, bool takes_all) {
  const onnx::Segment& segment = launched.run.segment();
  for (size_t i = 0; i < segment.graph.outputs.size(); ++i) {
    const auto on_device = launched.on_device.find(i);
    const bool is_on_device = on_device != launched.on_device.end();
    if (!is_on_device && !takes_all) continue;
    onnx::Operand operand =
        is_on_device ? onnx::Operand{on_device->second} : onnx::Operand{host_result(launched.run, i)};
    operand.dynamic_axes = dynamic_axes_of(segment.graph.outputs[i]);
    if (i < segment.outputs.size()) {
      operand.is_float16_as_float32 = segment.widened_outputs.contains(segment.outputs[i]);
      scope.set(segment.outputs[i], std::move(operand));
    } else {
      scope.read_backs[segment.read_back.value()].push_back(std::move(operand));
    }
  }
}

Value Interpreter::result(const onnx::Scope& scope, const std::optional<SegmentRun>& last,
                          const std::string& name) {
  const std::optional<size_t> position = last ? last->position_of(name) : std::nullopt;
  return last && position ? host_result(*last, *position) : transfers_.new_value_of(scope, name);
}

bool Interpreter::needs_host(const onnx::Node& node, const onnx::Scope& scope) const {
  const auto is_numeric = [&](const std::string& name) { return name.empty() || scope.is_numeric(name); };
  return !std::ranges::all_of(node.inputs, is_numeric) || !lowerings_.definitions().operator_of(node).lower;
}

void Interpreter::run_on_host(const onnx::Node& node, onnx::Scope& scope) {
  const RunLog::Start start = log_.start();
  log_.node = &node;
  onnx::OptionalOperands inputs;
  for (const std::string& name : node.inputs)
    inputs.push_back(name.empty() ? std::nullopt : std::optional(transfers_.to_hand_over(scope, name)));
  onnx::HostContext context(lowerings_.definitions().view_of(node), std::move(inputs),
                            lowerings_.prepared_nodes(), transfers_,
                            [&](const onnx::Graph& graph, onnx::Operands operands, size_t carried) {
                              return run_subgraph(graph, std::move(operands), carried, scope);
                            });
  const onnx::Operator& entry = lowerings_.definitions().operator_of(node);
  try {
    if (entry.run_on_host) {
      entry.run_on_host(context);
    } else {
      evaluate_on_host(context, entry.lower);
    }
  } catch (const Error&) {
    // `evaluate_on_host` lowers the node with the run's data as constants, so the data may be at fault.
    onnx::rethrow_at(context.identify(), !entry.run_on_host);
  }
  for (size_t i = 0; i < node.outputs.size(); ++i) {
    if (node.outputs[i].empty()) continue;
    ensure(context.outputs()[i].has_value(), "a host operator defines all its outputs");
    onnx::Operand output = *context.outputs()[i];
    output.dynamic_axes = 1;  // What such an operator finds or collects lies along the first axis.
    scope.set(node.outputs[i], std::move(output));
  }
  if (node.subgraphs().empty()) ++log_.counts.host_ops;
  log_.report(HostTiming::Kind::host_operator, start);
}

onnx::Operands Interpreter::run_subgraph(const onnx::Graph& graph, onnx::Operands inputs, size_t carried,
                                         const onnx::Scope& outer) {
  if (inputs.size() != graph.inputs.size()) {
    fail<ModelError>("its subgraph has {} inputs, but is given {}", graph.inputs.size(), inputs.size());
  }
  launcher_.count_iteration();
  onnx::Scope scope(graph, &outer);
  for (size_t i = 0; i < inputs.size(); ++i) scope.set(graph.inputs[i].info.name, std::move(inputs[i]));
  Appendable appendable;
  for (size_t i = 0; i < std::min(carried, graph.outputs.size()); ++i)
    appendable.outputs.insert(graph.outputs[i].info.name);
  const onnx::Node* const owner = log_.node;
  run_graph({scope, appendable, owner}, 0);
  log_.node = owner;
  onnx::Operands outputs;
  for (const onnx::Declaration& output : graph.outputs)
    outputs.push_back(transfers_.to_hand_over(scope, output.info.name));
  return outputs;
}

}  // namespace pumice::runtime
