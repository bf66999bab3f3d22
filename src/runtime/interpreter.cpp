#include "runtime/interpreter.hpp"

#include <algorithm>
#include <random>

#include "eval/evaluate.hpp"
#include "onnx/host_context.hpp"
#include "runtime/device_values.hpp"
#include "support/element_type.hpp"
#include "support/fail.hpp"

namespace pumice::runtime {
namespace {

using onnx::Operand;
using onnx::Scope;
using onnx::Segment;
using onnx::SegmentInput;

uint64_t dynamic_axes_of(const ir::Tensor& tensor) {
  uint64_t axes = 0;
  for (size_t axis = 0; axis < std::min<size_t>(tensor.rank(), 64); ++axis) {
    if (!tensor.shape()[axis].as_int()) axes |= uint64_t{1} << axis;
  }
  return axes;
}

const DeviceValue* on_device(const Scope& scope, const std::string& name) {
  const Operand* operand = scope.find(name);
  return operand != nullptr ? std::get_if<DeviceValue>(&operand->content) : nullptr;
}

Value new_random_seed() {
  static thread_local std::minstd_rand seeds(std::random_device{}());
  return {{}, std::vector{static_cast<uint32_t>(seeds())}};
}

}  // namespace

void SegmentRun::finish() const {
  if (run_) (void)run_->finish();
  const ir::Graph& graph = segment().graph;
  for (size_t i = 0; i < graph.checks.size(); ++i) {
    if (element_as_int(result(graph.outputs.size() + i), 0) != 0)
      throw ArgumentError(graph.checks[i].message);
  }
}

std::optional<size_t> SegmentRun::position_of(const std::string& output) const {
  const auto found = std::ranges::find(segment().outputs, output);
  return found == segment().outputs.end() ? std::nullopt
                                          : std::optional<size_t>(found - segment().outputs.begin());
}

std::optional<SegmentRun> Interpreter::run(Scope& scope) {
  const std::vector<onnx::Node>& nodes = scope.graph().nodes;
  stop_if_cancelled();
  for (size_t position = 0; position < nodes.size();) {
    if (position > 0) stop_if_cancelled();
    std::optional<BoundLowering> bound;
    if (!needs_host(nodes[position], scope)) bound = lowerings_.find_or_make(scope, position);
    if (!bound || bound->lowering->segment.place == Segment::Place::host) {
      run_on_host(nodes[position++], scope);
      scope.read_backs.clear();
      continue;
    }
    const Segment& segment = bound->lowering->segment;
    SegmentRun run = bound->lowering->loaded ? submit(*bound, scope) : evaluate(*bound, scope);
    for (const auto& [name, constant] : segment.constants) scope.set(name, {constant});
    if (segment.end == nodes.size() && run.is_on_device()) return run;
    if (segment.end > position) scope.read_backs.clear();
    take_results(run, scope);
    position = segment.end;
  }
  return std::nullopt;
}

void Interpreter::stop_if_cancelled() const {
  if (options_.is_cancelled && options_.is_cancelled()) fail<CancelledError>("the run was told to terminate");
}

bool Interpreter::needs_host(const onnx::Node& node, const Scope& scope) const {
  const auto is_numeric = [&](const std::string& name) { return name.empty() || scope.is_numeric(name); };
  return !std::ranges::all_of(node.inputs, is_numeric) || !lowerings_.definitions().operator_of(node).lower;
}

void Interpreter::run_on_host(const onnx::Node& node, Scope& scope) {
  onnx::OptionalValues inputs;
  for (const std::string& name : node.inputs)
    inputs.push_back(name.empty() ? std::nullopt : std::optional(on_host(scope, name)));
  onnx::HostContext context(lowerings_.definitions().view_of(node), std::move(inputs),
                            lowerings_.prepared_nodes(),
                            [&](const onnx::Graph& graph, std::vector<Value> values) {
                              return run_subgraph(graph, std::move(values), scope);
                            });
  const onnx::Operator& entry = lowerings_.definitions().operator_of(node);
  try {
    if (entry.run_on_host) {
      entry.run_on_host(context);
    } else {
      evaluate_on_host(context, entry.lower);
    }
  } catch (const Error&) {
    onnx::rethrow_at(context.identify(), false);
  }
  for (size_t i = 0; i < node.outputs.size(); ++i) {
    if (node.outputs[i].empty()) continue;
    ensure(context.outputs()[i].has_value(), "a host operator defines all its outputs");
    // What such an operator finds or collects lies along the first axis.
    scope.set(node.outputs[i], {.content = *context.outputs()[i], .dynamic_axes = 1});
  }
  if (node.subgraphs().empty()) ++counts_.host_ops;
}

std::vector<Value> Interpreter::run_subgraph(const onnx::Graph& graph, std::vector<Value> inputs,
                                             const Scope& outer) {
  if (inputs.size() != graph.inputs.size()) {
    fail<ModelError>("its subgraph has {} inputs, but is given {}", graph.inputs.size(), inputs.size());
  }
  Scope scope(graph, &outer);
  for (size_t i = 0; i < inputs.size(); ++i) scope.set(graph.inputs[i].info.name, {std::move(inputs[i])});
  if (const std::optional<SegmentRun> last = run(scope)) take_results(*last, scope);
  std::vector<Value> outputs;
  for (const onnx::Declaration& output : graph.outputs) outputs.push_back(on_host(scope, output.info.name));
  return outputs;
}

Value Interpreter::on_host(const Scope& scope, const std::string& name) const {
  const Operand* operand = scope.find(name);
  if (operand == nullptr) return scope.initializer(name);
  if (const auto* value = std::get_if<Value>(&operand->content)) return *value;
  if (const auto* constant = std::get_if<ir::Tensor>(&operand->content))
    return eval::evaluate({constant, 1}).front();
  return download(lowerings_.runner()->device(), std::get<DeviceValue>(operand->content));
}

Value Interpreter::input_on_host(const SegmentInput& input, const Scope& scope) const {
  switch (input.source) {
    case SegmentInput::Source::random_seed: return new_random_seed();
    case SegmentInput::Source::read_back: return scope.read_backs.at(input.request);
    case SegmentInput::Source::operand: break;
  }
  return on_host(scope, input.name);
}

SegmentRun Interpreter::evaluate(const BoundLowering& bound, const Scope& scope) {
  const Segment& segment = bound.lowering->segment;
  std::vector<Value> inputs;
  for (const SegmentInput& input : segment.inputs) inputs.push_back(input_on_host(input, scope));
  const std::vector<ir::Tensor> results = ir::results_of(segment.graph);
  if (!results.empty()) counts_.host_ops += segment.computed_nodes;
  return {bound.lowering, eval::evaluate(results, inputs, bound.symbol_values)};
}

SegmentRun Interpreter::submit(const BoundLowering& bound, const Scope& scope) {
  const auto& [segment, loaded] = *bound.lowering;
  RunArguments arguments{.loaded = loaded, .symbol_values = bound.symbol_values};
  onnx::OptionalValues values(segment.inputs.size());
  std::vector<const Value*> inputs(values.size());
  for (size_t i = 0; i < values.size(); ++i) {
    if (const DeviceValue* in_place = on_device(scope, segment.inputs[i].name)) {
      arguments.bound.emplace(loaded->program.inputs[i], in_place->range);
    } else {
      inputs[i] = &values[i].emplace(input_on_host(segment.inputs[i], scope));
    }
  }
  if (scope.is_main()) bind_outputs(bound, arguments);
  GpuRun run = lowerings_.runner()->start(arguments, inputs);
  counts_.dispatches += run.dispatches();
  return {bound.lowering, std::move(run)};
}

const DeviceValue& Interpreter::place_output(const std::string& name, ElementType type,
                                             std::vector<int64_t> shape) {
  if (const auto bound = bindings_.outputs.find(name); bound != bindings_.outputs.end()) {
    const DeviceValue& value = bound->second;
    if (value.type != type || value.shape != shape) {
      fail<ArgumentError>("the output {} is bound as {} of shape {}, but is {} of shape {}; bind it as that",
                          quote(name), value.type, value.shape, type, shape);
    }
    return placed_outputs_[name] = value;
  }
  const vk::BufferRange range = bindings_.allocated_outputs.at(name)(type, shape);
  placed_outputs_[name] = {type, std::move(shape), range};
  DeviceBindings so_far{bindings_.inputs, bindings_.outputs};
  so_far.outputs.insert(placed_outputs_.begin(), placed_outputs_.end());
  check_ranges(so_far, lowerings_.runner()->device().capabilities().limits.binding_alignment);
  return placed_outputs_[name];
}

void Interpreter::bind_outputs(const BoundLowering& bound, RunArguments& arguments) {
  const auto& [segment, loaded] = *bound.lowering;
  for (size_t i = 0; i < segment.outputs.size(); ++i) {
    if (!binds_output(bindings_, segment.outputs[i])) continue;
    const ir::Tensor& output = segment.graph.outputs[i];
    const DeviceValue& value =
        place_output(segment.outputs[i], output.type(), ir::evaluate(output.shape(), bound.symbol_values));
    const size_t buffer = loaded->program.results[i];
    if (std::ranges::count(loaded->program.results, buffer) == 1) {
      arguments.bound.emplace(buffer, value.range);
    } else {
      arguments.copies.emplace_back(buffer, value.range);
    }
  }
}

void Interpreter::take_results(const SegmentRun& run, Scope& scope) const {
  run.finish();
  const Segment& segment = run.segment();
  for (size_t i = 0; i < segment.outputs.size(); ++i) {
    const std::string& name = segment.outputs[i];
    const uint64_t dynamic_axes = dynamic_axes_of(segment.graph.outputs[i]);
    const bool is_in_place = scope.is_main() && placed_outputs_.contains(name);
    scope.set(name, is_in_place ? Operand{placed_outputs_.at(name), dynamic_axes}
                                : Operand{run.result(i), dynamic_axes});
  }
  if (segment.read_back) scope.read_backs.emplace(*segment.read_back, run.result(segment.outputs.size()));
}

std::optional<vk::Submission> Interpreter::write_bound_outputs(const Scope& scope) {
  if (placed_outputs_.size() == bindings_.outputs.size() + bindings_.allocated_outputs.size())
    return std::nullopt;
  vk::Stream& stream = lowerings_.runner()->device().stream();
  for (const onnx::Declaration& output : scope.graph().outputs) {
    const std::string& name = output.info.name;
    if (!binds_output(bindings_, name) || placed_outputs_.contains(name)) continue;
    if (const DeviceValue* source = on_device(scope, name)) {
      stream.copy(elements_of(*source), elements_of(place_output(name, source->type, source->shape)));
      continue;
    }
    const Value value = on_host(scope, name);
    if (!is_numeric_tensor(value))
      fail<ArgumentError>("the output {} is not a tensor of numbers; leave it unbound", quote(name));
    stream.upload(elements_of(place_output(name, value.type(), value.shape())), value.bytes());
  }
  return stream.flush();
}

}  // namespace pumice::runtime
