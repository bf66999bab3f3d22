#include <pumice/session.hpp>

#include <algorithm>

#include "onnx/reader.hpp"
#include "runtime/device_values.hpp"
#include "runtime/feeds.hpp"
#include "runtime/internal_api.hpp"
#include "runtime/pending_run.hpp"
#include "runtime/token_sampler.hpp"
#include "support/element_type.hpp"
#include "support/fail.hpp"
#include "support/os.hpp"

namespace pumice {
namespace {

using runtime::Recovery;

std::vector<ValueInfo> infos_of(const std::vector<onnx::Declaration>& declarations) {
  std::vector<ValueInfo> infos;
  infos.reserve(declarations.size());
  for (const onnx::Declaration& declaration : declarations) infos.push_back(declaration.info);
  return infos;
}

}  // namespace

/// The value is on the host only if it is not a tensor of numbers, or if the evaluator computed it.
struct RunState::Held {
  std::variant<Value, DeviceTensor> content;
};

struct Session::State : runtime::Engine, std::enable_shared_from_this<Session::State> {
  using Engine::Engine;

  PendingRun start(const Feeds& feeds, const DeviceBindings& bindings, runtime::Keeping& keeping,
                   const std::vector<std::string>& wanted, const RunOptions& options, Recovery recovery) {
    if (runner) os::refuse_after_fork();  // Before any lock, which a thread of the parent may have held.
    auto pending = std::make_unique<PendingRun::State>(shared_from_this(), scope_of(feeds), recovery);
    onnx::Scope& scope = pending->scope;
    for (const auto& [name, value] : bindings.inputs)
      scope.set(name, {runtime::borrowed(runner->device(), value)});
    for (const auto& [name, tensor] : keeping.values) scope.set(name, {tensor});
    runtime::Interpreter interpreter(lowerings, bindings, keeping, options);
    if (std::optional<runtime::SegmentRun> last = interpreter.run(scope, recovery != Recovery::at_once))
      pending->last_segment.emplace(std::move(*last));
    pending->bound_outputs = interpreter.place_outputs(scope);
    for (const std::string& name : wanted) {
      if (keeping.outputs.contains(name) && keeping.values.contains(name)) continue;
      if (pending->last_segment && pending->last_segment->position_of(name)) {
        pending->outputs.emplace_back(name);
      } else {
        pending->outputs.emplace_back(interpreter.result(scope, std::nullopt, name));
      }
    }
    // The caller may free the feeds now. If `get` has to repeat the run, it takes them from staging memory.
    // No other kind of run needs the scope any longer.
    for (const auto& [name, value] : feeds) scope.erase(name);
    if (recovery != Recovery::in_get) scope.clear();
    ++runs;
    segments = interpreter.counts().segments;
    waits = interpreter.counts().waits;
    dispatches = interpreter.counts().dispatches;
    host_ops = interpreter.counts().host_ops;
    transferred_bytes = interpreter.counts().transferred_bytes;
    return PendingRun(std::move(pending));
  }

  /// The result has the outputs that are neither bound nor kept, in the model's order.
  PendingRun start_on_device(const Feeds& feeds, const DeviceBindings& bindings, runtime::Keeping& keeping,
                             const RunOptions& options, Recovery recovery) {
    if (!runner)
      fail<ArgumentError>("the reference evaluator cannot use device buffers; choose a Vulkan device");
    std::map<std::string, DeviceValue> on_device = bindings.inputs;
    for (const auto& [name, tensor] : keeping.values)
      on_device.emplace(name, runtime::as_device_value(tensor));
    runtime::check_inputs(model.graph, feeds, on_device);
    for (const auto& [name, value] : bindings.outputs) runtime::output_position(model.graph, name);
    for (const auto& [name, allocator] : bindings.allocated_outputs) {
      runtime::output_position(model.graph, name);
      if (!allocator || bindings.outputs.contains(name))
        fail<ArgumentError>("the output {} needs either a range or an allocator, and not both", quote(name));
    }
    runtime::check_ranges(bindings, runner->device().capabilities().limits.binding_alignment);
    // This thread's pending uploads and dispatches may write the bound inputs, so they are submitted first.
    runner->device().stream().flush();
    return start(feeds, bindings, keeping, outputs_apart_from(bindings), options, recovery);
  }

  PendingRun start_on_host(const Feeds& feeds, const std::vector<std::string>& output_names,
                           const RunOptions& options, Recovery recovery) {
    for (const std::string& name : output_names) runtime::output_position(model.graph, name);
    runtime::check_inputs(model.graph, feeds, {});
    runtime::Keeping nothing;
    return start(feeds, {}, nothing, output_names.empty() ? outputs_apart_from({}) : output_names, options,
                 recovery);
  }

  PendingRun start_with_state(const Feeds& feeds, RunState& state, const RunOptions& options,
                              bool is_unpadded) {
    Feeds on_host = feeds;
    runtime::Keeping keeping{.is_unpadded = is_unpadded};
    for (const auto* declared : {&inputs, &defaulted_inputs}) {
      for (const ValueInfo& input : *declared) {
        const auto held = state.values_.find(input.name);
        if (held == state.values_.end() || feeds.contains(input.name)) continue;
        const auto* tensor = std::get_if<DeviceTensor>(&held->second->content);
        if (tensor != nullptr && runner && tensor->memory->device == runner->device()) {
          keeping.values.emplace(input.name, *tensor);
        } else {
          on_host.emplace(input.name, state.read(input.name));
        }
      }
    }
    std::set<std::string_view> targets;
    for (const ValueInfo& output : outputs) {
      const auto link = state.carried_.find(output.name);
      if (link == state.carried_.end()) continue;
      if (!targets.insert(link->second).second)
        fail<ArgumentError>("the state carries two outputs to the input {}; choose one", quote(link->second));
      if (runner) keeping.outputs.insert(output.name);
    }
    const Recovery recovery = is_unpadded ? Recovery::by_caller_in_steps : Recovery::at_once;
    PendingRun pending = runner ? start_on_device(on_host, {}, keeping, options, recovery)
                                : start_on_host(on_host, {}, options, recovery);

    // A carried output that could not stay on the device is among the run's results, and moves from there to
    // the state.
    auto& results = pending.state_->outputs;
    auto next = results.begin();
    for (const ValueInfo& output : outputs) {
      const auto link = state.carried_.find(output.name);
      if (link == state.carried_.end()) {
        ++next;
      } else if (const auto kept = keeping.values.find(output.name); kept != keeping.values.end()) {
        state.values_[link->second] = std::make_shared<RunState::Held>(std::move(kept->second));
      } else {
        state.values_[link->second] = std::make_shared<RunState::Held>(std::get<Value>(*next));
        next = results.erase(next);
      }
    }
    return pending;
  }

  [[nodiscard]] std::vector<std::string> outputs_apart_from(const DeviceBindings& bindings) const {
    std::vector<std::string> names;
    for (const ValueInfo& output : outputs) {
      if (!runtime::binds_output(bindings, output.name)) names.push_back(output.name);
    }
    return names;
  }

  std::vector<ValueInfo> inputs = infos_of(model.graph.inputs);
  std::vector<ValueInfo> defaulted_inputs = infos_of(model.graph.defaulted_inputs);
  std::vector<ValueInfo> outputs = infos_of(model.graph.outputs);
  std::atomic<int64_t> runs = 0;
  /// The rest are of the latest run.
  std::atomic<int64_t> segments = 0;
  std::atomic<int64_t> waits = 0;
  std::atomic<int64_t> transferred_bytes = 0;
  std::atomic<int64_t> dispatches = 0;
  std::atomic<int64_t> host_ops = 0;
};

Session internal::open_session(onnx::Model model, const SessionOptions& options,
                               const runtime::Hooks& hooks) {
  return Session(std::make_shared<Session::State>(std::move(model), runtime::operators_of(options.registry),
                                                  options, hooks));
}

Session internal::open_sampler(const Session& decoder, const runtime::SamplerForm& form) {
  SessionOptions options{.precision = Precision::model, .device = std::string(runtime::kReferenceDevice)};
  if (decoder.state().runner) options.vulkan_device = decoder.state().runner->device();
  auto [model, registry] = runtime::token_sampler(form);
  return Session(std::make_shared<Session::State>(std::move(model), std::move(registry), options));
}

Session::Session(std::shared_ptr<State> state) : state_(std::move(state)) {}
Session::Session(const std::filesystem::path& model, const SessionOptions& options)
    : Session(internal::open_session(onnx::read_model(model), options)) {}
Session::Session(std::span<const std::byte> model, const SessionOptions& options)
    : Session(internal::open_session(onnx::read_model(model), options)) {}
Session::Session(const std::map<std::string, te::Tensor>& outputs, const SessionOptions& options) {
  auto [model, registry] = runtime::model_of(outputs);
  state_ = std::make_shared<State>(std::move(model), std::move(registry), options);
}
Session::Session(Session&&) noexcept = default;
Session& Session::operator=(Session&&) noexcept = default;
Session::~Session() = default;

const std::vector<ValueInfo>& Session::inputs() const { return state_->inputs; }
const std::vector<ValueInfo>& Session::defaulted_inputs() const { return state_->defaulted_inputs; }
const std::vector<ValueInfo>& Session::outputs() const { return state_->outputs; }
const ModelMetadata& Session::metadata() const { return state_->model.metadata; }

std::string Session::device_name() const {
  return state_->runner ? state_->runner->device().capabilities().name
                        : std::string(runtime::kReferenceDevice);
}

std::vector<Value> Session::run(const Feeds& feeds, const std::vector<std::string>& output_names,
                                const RunOptions& options) {
  return state_->start_on_host(feeds, output_names, options, Recovery::at_once).get();
}

PendingRun Session::run_async(const Feeds& feeds, const std::vector<std::string>& output_names,
                              const RunOptions& options) {
  return state_->start_on_host(feeds, output_names, options, Recovery::in_get);
}

PendingRun Session::run_bound(const Feeds& feeds, const DeviceBindings& bindings, const RunOptions& options) {
  runtime::Keeping nothing;
  // Work that is submitted after this returns may read the bound outputs, and overwrite the bound inputs.
  const bool binds_outputs = !bindings.outputs.empty() || !bindings.allocated_outputs.empty();
  const Recovery recovery = binds_outputs             ? Recovery::by_user
                            : bindings.inputs.empty() ? Recovery::in_get
                                                      : Recovery::at_once;
  return state_->start_on_device(feeds, bindings, nothing, options, recovery);
}

std::vector<Value> internal::run_keeping(Session& session, const Feeds& feeds, const DeviceBindings& bindings,
                                         runtime::Keeping& keeping, const RunOptions& options) {
  return session.state().start_on_device(feeds, bindings, keeping, options, Recovery::at_once).get();
}

Value RunState::read(const std::string& input) const {
  const auto found = values_.find(input);
  if (found == values_.end())
    fail<ArgumentError>("the state holds nothing for the input {}; run a model that gives it first",
                        quote(input));
  const auto* tensor = std::get_if<DeviceTensor>(&found->second->content);
  return tensor != nullptr ? runtime::download(*tensor) : deep_copy(std::get<Value>(found->second->content));
}

std::vector<Value> Session::run(const Feeds& feeds, RunState& state, const RunOptions& options) {
  RunState next = state;
  std::vector<Value> outputs = state_->start_with_state(feeds, next, options, false).get();
  state = std::move(next);
  return outputs;
}

PendingRun internal::start_unpadded(Session& session, const Feeds& feeds, RunState& state,
                                    const RunOptions& options) {
  return session.state().start_with_state(feeds, state, options, true);
}

std::map<std::string, int64_t> Session::stats() const {
  std::map<std::string, int64_t> counters;
  if (state_->runner) counters = state_->runner->stats();
  counters.insert({{"runs", state_->runs},
                   {"lowerings", state_->lowerings.count()},
                   {"float16_overflows", state_->lowerings.overflow_count()},
                   {"segments", state_->segments},
                   {"waits", state_->waits},
                   {"host_ops", state_->host_ops},
                   {"transferred_bytes", state_->transferred_bytes},
                   {"pipelines_created", 0},
                   {"simplified_programs", 0},
                   {"precompiled_programs", 0},
                   {"recordings", 0},
                   {"dispatches", state_->dispatches},
                   {"copied_cache_bytes", 0},
                   {"device_lost", 0},
                   {"uploaded_weight_bytes", 0},
                   {"device_bytes", 0}});
  return counters;
}

}  // namespace pumice
