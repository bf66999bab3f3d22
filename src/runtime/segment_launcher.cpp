#include "runtime/segment_launcher.hpp"

#include <algorithm>
#include <random>

#include "eval/evaluate.hpp"
#include "expr/walk.hpp"

namespace pumice::runtime {
namespace {

Value new_random_seed() {
  static thread_local std::minstd_rand seeds(std::random_device{}());
  return {{}, std::vector{static_cast<uint32_t>(seeds())}};
}

bool ends_the_model(const onnx::Segment& segment, const onnx::Scope& scope) {
  return scope.is_main() && segment.end == scope.graph().nodes.size();
}

}  // namespace

vk::BufferRange SegmentLauncher::Binding::hold(const DeviceTensor& tensor) {
  if (tensor.memory->buffer) arguments.borrowed.emplace_back(tensor.memory->buffer);
  return held.emplace_back(tensor).memory->range;
}

LaunchedSegment SegmentLauncher::launch(const BoundLowering& bound, const onnx::Scope& scope) {
  const RunLog::Start start = log_.start();
  if (!bound.lowering->loaded) {
    SegmentRun run = evaluate(bound, scope);
    if (!bound.lowering->segment.graph.outputs.empty()) log_.report(HostTiming::Kind::host_operator, start);
    return {std::move(run)};
  }
  Binding binding{bound,
                  scope,
                  {.loaded = bound.lowering->loaded,
                   .symbol_values = bound.symbol_values,
                   .has_data_dependent_sizes = bound.lowering->segment.graph.has_data_dependent_sizes}};
  bind_appends(binding);
  const onnx::OptionalValues staged = bind_inputs(binding);
  if (scope.is_main()) bind_model_outputs(binding);
  bind_temporaries(binding);

  std::vector<const Value*> inputs;
  int64_t input_bytes = 0;
  for (const std::optional<Value>& value : staged) {
    inputs.push_back(value ? &*value : nullptr);
    if (value) input_bytes += std::ssize(value->bytes());
  }
  GpuRun run = lowerings_.runner()->start(binding.arguments, inputs, options_);
  ++log_.counts.segments;
  log_.counts.dispatches += run.dispatches();
  log_.counts.transferred_bytes += run.staged_bytes();
  log_.report(HostTiming::Kind::submit, start, input_bytes);
  return {{bound.lowering, std::move(run)}, std::move(binding.outputs)};
}

Value SegmentLauncher::input_on_host(const onnx::SegmentInput& input, const onnx::Scope& scope) {
  if (input.source == onnx::SegmentInput::Source::random_seed) return new_random_seed();
  if (input.source == onnx::SegmentInput::Source::iteration) return {{}, std::vector{iterations_}};
  return transfers_.value_of(*input.find_in(scope));
}

SegmentRun SegmentLauncher::evaluate(const BoundLowering& bound, const onnx::Scope& scope) {
  const onnx::Segment& segment = bound.lowering->segment;
  std::vector<Value> inputs;
  for (const onnx::SegmentInput& input : segment.inputs)
    inputs.push_back(input.is_loaded ? input_on_host(input, scope) : Value::none());
  const std::vector<ir::Tensor> results = ir::results_of(segment.graph);
  if (!results.empty()) log_.counts.host_ops += segment.computed_nodes;
  return {bound.lowering, eval::evaluate(results, inputs, bound.symbol_values, options_.is_cancelled)};
}

void SegmentLauncher::bind_appends(Binding& binding) {
  const Lowering& lowering = *binding.bound.lowering;
  if (lowering.appends.empty()) return;
  const std::vector<int64_t>& symbols = binding.bound.symbol_values;
  const plan::Program& program = lowering.loaded->program;
  const Lifetime lifetime = binding.scope.is_main() ? Lifetime::unlimited : Lifetime::run;
  binding.arguments.capacity_values = lowering.growth.when_full(symbols);
  for (const auto& [output, input, axis] : lowering.appends) {
    const onnx::Operand& source = *lowering.segment.inputs[input].find_in(binding.scope);
    const size_t buffer = program.inputs[input];
    const DeviceTensor longer = transfers_.pool().continued(
        source.on_device() != nullptr ? *source.on_device() : transfers_.upload(*source.on_host(), lifetime),
        axis, expr::evaluate(lowering.segment.graph.outputs[output].shape()[axis], symbols),
        ir::evaluate(program.buffers[buffer].tensor.shape(), symbols), lifetime);
    binding.arguments.bound.emplace(buffer, binding.hold(longer));
    binding.outputs.emplace(output, longer);
    if (binding.scope.is_main()) places_.keep(lowering.segment.outputs[output], longer);
  }
}

onnx::OptionalValues SegmentLauncher::bind_inputs(Binding& binding) {
  const onnx::Segment& segment = binding.bound.lowering->segment;
  onnx::OptionalValues staged(segment.inputs.size());
  for (size_t i = 0; i < staged.size(); ++i) {
    const onnx::SegmentInput& input = segment.inputs[i];
    const size_t buffer = binding.arguments.loaded->program.inputs[i];
    if (binding.arguments.bound.contains(buffer)) continue;
    const onnx::Operand* operand = input.find_in(binding.scope);
    // If the model's last segment has to run again, it finds the feeds only in staging memory.
    const bool may_be_restored =
        ends_the_model(segment, binding.scope) && operand != nullptr && operand->on_host() != nullptr;
    if (!input.is_loaded && !may_be_restored) {
      binding.arguments.bound.emplace(buffer, vk::BufferRange());
    } else if (const auto tensor = operand != nullptr
                                       ? transfers_.for_segment(*operand, !binding.scope.is_main())
                                       : std::nullopt) {
      binding.arguments.bound.emplace(buffer, binding.hold(*tensor));
    } else {
      staged[i] = input_on_host(input, binding.scope);
    }
  }
  return staged;
}

void SegmentLauncher::bind_model_outputs(Binding& binding) {
  const onnx::Segment& segment = binding.bound.lowering->segment;
  const std::vector<size_t>& results = binding.arguments.loaded->program.results;
  for (size_t i = 0; i < segment.outputs.size(); ++i) {
    if (binding.outputs.contains(i) || !places_.has_place(segment.outputs[i])) continue;
    const ir::Tensor& output = segment.graph.outputs[i];
    const DeviceTensor& tensor = binding.outputs[i] = places_.place(
        segment.outputs[i], output.type(), ir::evaluate(output.shape(), binding.bound.symbol_values));
    if (std::ranges::count(results, results[i]) == 1) {
      binding.arguments.bound.emplace(results[i], binding.hold(tensor));
    } else {
      binding.arguments.copies.emplace_back(results[i], binding.hold(tensor));
    }
  }
}

/// Such an output is downloaded by the segment's own submission, which saves a wait.
bool SegmentLauncher::is_next_read_on_host(size_t output, const onnx::Segment& segment,
                                           const onnx::Scope& scope) const {
  if (output >= segment.outputs.size() || segment.end == scope.graph().nodes.size()) return false;
  const onnx::Node& next = scope.graph().nodes[segment.end];
  const onnx::Operator& entry = lowerings_.definitions().operator_of(next);
  return !entry.lower && !entry.only_passes_tensors_on &&
         std::ranges::count(next.inputs, segment.outputs[output]) > 0;
}

void SegmentLauncher::bind_temporaries(Binding& binding) {
  const onnx::Segment& segment = binding.bound.lowering->segment;
  if (ends_the_model(segment, binding.scope)) return;
  const std::vector<size_t>& results = binding.arguments.loaded->program.results;
  const std::vector<ir::Tensor>& outputs = segment.graph.outputs;
  // Equal outputs share a buffer of the program. That must reach the host if any of them is read there.
  std::set<size_t> for_host;
  for (size_t i = 0; i < outputs.size(); ++i) {
    if (is_next_read_on_host(i, segment, binding.scope)) for_host.insert(results[i]);
  }
  std::map<size_t, DeviceTensor> temporaries;
  for (size_t i = 0; i < outputs.size(); ++i) {
    if (binding.outputs.contains(i) || for_host.contains(results[i])) continue;
    const std::vector<int64_t> shape = ir::evaluate(outputs[i].shape(), binding.bound.symbol_values);
    if (!is_worth_keeping_on_device(shape)) continue;
    const auto [entry, is_new] = temporaries.try_emplace(results[i]);
    if (is_new) {
      entry->second = transfers_.allocate(outputs[i].type(), shape);
      binding.arguments.bound.emplace(results[i], binding.hold(entry->second));
    }
    binding.outputs.emplace(i, entry->second);
  }
}

}  // namespace pumice::runtime
