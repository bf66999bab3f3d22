#include "runtime/segment_launcher.hpp"

#include <algorithm>

#include "eval/evaluate.hpp"
#include "expr/walk.hpp"
#include "support/random_seeds.hpp"

namespace pumice::runtime {
namespace {

bool ends_the_model(const onnx::Segment& segment, const onnx::Scope& scope) {
  return scope.is_main() && segment.end == scope.graph().nodes.size();
}

}  // namespace

vk::BufferRange SegmentLauncher::Binding::hold(const DeviceTensor& tensor) {
  if (tensor.memory->buffer) arguments.borrowed.emplace_back(tensor.memory->buffer);
  return held.emplace_back(tensor).memory->range;
}

void SegmentLauncher::Binding::bind_input(size_t input, const DeviceTensor& tensor) {
  arguments.bound.emplace(arguments.loaded->program.inputs[input], hold(tensor));
}

std::vector<int64_t> SegmentLauncher::Binding::input_shape(size_t input) const {
  const plan::Program& program = arguments.loaded->program;
  return ir::evaluate(program.buffers[program.inputs[input]].tensor.shape(), bound.symbol_values);
}

int64_t SegmentLauncher::Binding::length_after(const passes::Continuation& continuation) const {
  const ir::Tensor& present = bound.lowering->segment.graph.outputs[continuation.output];
  return expr::evaluate(present.shape()[continuation.axis], bound.symbol_values);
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
  bind_caches(binding);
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
  if (input.source == onnx::SegmentInput::Source::random_seed) return {{}, std::vector{next_random_seed()}};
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

void SegmentLauncher::bind_caches(Binding& binding) {
  const Lowering& lowering = *binding.bound.lowering;
  if (!lowering.growth) return;
  binding.arguments.capacity_values =
      lowering.growth->when_full(binding.bound.symbol_values, places_.keeping().plans_for_more_slices);
  for (const passes::Continuation& each : lowering.caches.appended) {
    bind_present(binding, each,
                 transfers_.pool().continued(past_of(binding, each), each.axis, binding.length_after(each),
                                             binding.input_shape(each.input), binding.cache_lifetime()));
  }
  for (const passes::DeferredWrites& writes : lowering.caches.deferred) bind_deferred_writes(binding, writes);
}

void SegmentLauncher::bind_deferred_writes(Binding& binding, const passes::DeferredWrites& writes) {
  TensorPool& pool = transfers_.pool();
  const Lifetime lifetime = binding.cache_lifetime();
  const std::vector<int64_t> rows = binding.input_shape(writes.starts.next);
  const DeviceTensor starts = pool.allocate(ElementType::int32, rows, lifetime);
  std::vector<DeviceTensor> pasts;
  std::vector<PendingSlices> added;
  // The program can write what is pending only if that has the form of this run's own slices, and the same
  // starts in all the caches. Otherwise the pool writes it, into copies.
  bool writes_pending = true;
  for (const auto& [continuation, keeps_rest, slices] : writes.caches) {
    const DeviceTensor& past = pasts.emplace_back(past_of(binding, continuation));
    const PendingSlices& next = added.emplace_back(
        pool.allocate(past.type, binding.input_shape(slices.next), lifetime), starts, keeps_rest);
    const std::optional<PendingSlices>& pending = past.memory->pending;
    writes_pending = writes_pending && pending && past.memory->axis == continuation.axis &&
                     pending->slices.shape == next.slices.shape && pending->keeps_rest == keeps_rest &&
                     pending->starts.memory == pasts.front().memory->pending.value().starts.memory;
  }

  const auto nothing = [&] {
    return Value(rows, std::vector(rows[0], passes::DeferredWrites::kNothingPending));
  };
  binding.bind_input(writes.starts.previous, writes_pending ? pasts.front().memory->pending.value().starts
                                                            : transfers_.upload(nothing(), lifetime));
  binding.bind_input(writes.starts.next, starts);
  for (size_t i = 0; i < pasts.size(); ++i) {
    const auto& [continuation, keeps_rest, slices] = writes.caches[i];
    const DeviceTensor& past = pasts[i];
    binding.held.push_back(past);
    binding.bind_input(slices.previous, writes_pending
                                            ? past.memory->pending.value().slices
                                            : pool.allocate(past.type, added[i].slices.shape, lifetime));
    binding.bind_input(slices.next, added[i].slices);
    bind_present(
        binding, continuation,
        pool.overlaid(past, writes_pending, added[i], continuation.axis, binding.length_after(continuation),
                      binding.input_shape(continuation.input), lifetime));
  }
}

DeviceTensor SegmentLauncher::past_of(const Binding& binding, const passes::Continuation& continuation) {
  const onnx::Operand& past =
      *binding.bound.lowering->segment.inputs[continuation.input].find_in(binding.scope);
  return past.on_device() != nullptr ? *past.on_device()
                                     : transfers_.upload(*past.on_host(), binding.cache_lifetime());
}

void SegmentLauncher::bind_present(Binding& binding, const passes::Continuation& continuation,
                                   const DeviceTensor& present) {
  binding.bind_input(continuation.input, present);
  binding.outputs.emplace(continuation.output, present);
  if (binding.scope.is_main())
    places_.keep(binding.bound.lowering->segment.outputs[continuation.output], present);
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
