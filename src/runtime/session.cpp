#include <pumice/session.hpp>

#include <algorithm>

#include "onnx/reader.hpp"
#include "runtime/device_values.hpp"
#include "runtime/feeds.hpp"
#include "runtime/internal_api.hpp"
#include "runtime/pending_run.hpp"
#include "runtime/session_access.hpp"
#include "support/element_type.hpp"
#include "support/fail.hpp"
#include "support/os.hpp"
#include "support/paths.hpp"

namespace pumice {
namespace {

using runtime::Recovery;

std::vector<ValueInfo> infos_of(const std::vector<onnx::Declaration>& declarations) {
  std::vector<ValueInfo> infos;
  infos.reserve(declarations.size());
  for (const onnx::Declaration& declaration : declarations) infos.push_back(declaration.info);
  return infos;
}

std::filesystem::path absolute_folder_of(const std::filesystem::path& file) try {
  return os::real_path(folder_of(file));
} catch (const std::system_error&) {
  return folder_of(file);
}

}  // namespace

/// A session shares these with its variants.
struct SessionCounts {
  std::atomic<int64_t> runs = 0;
  /// The rest are of the latest run.
  std::atomic<int64_t> segments = 0;
  std::atomic<int64_t> waits = 0;
  std::atomic<int64_t> transferred_bytes = 0;
  std::atomic<int64_t> dispatches = 0;
  std::atomic<int64_t> host_ops = 0;
};

struct RunState::Held {
  runtime::HeldValue content;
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
    ++counts->runs;
    counts->segments = interpreter.counts().segments;
    counts->waits = interpreter.counts().waits;
    counts->dispatches = interpreter.counts().dispatches;
    counts->host_ops = interpreter.counts().host_ops;
    counts->transferred_bytes = interpreter.counts().transferred_bytes;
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
                              runtime::Keeping keeping) {
    Feeds on_host = feeds;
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
    const Recovery recovery = keeping.trusts_lengths ? Recovery::by_caller_in_steps : Recovery::at_once;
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
        hold(state, link->second, std::move(kept->second));
      } else {
        hold(state, link->second, std::get<Value>(*next));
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

  // As a member of Session, this class is a friend of RunState.
  static const runtime::HeldValue* held_in(const RunState& state, const std::string& input) {
    const auto found = state.values_.find(input);
    return found == state.values_.end() ? nullptr : &found->second->content;
  }
  static void hold(RunState& state, const std::string& input, runtime::HeldValue value) {
    state.values_[input] = std::make_shared<RunState::Held>(std::move(value));
  }

  std::vector<ValueInfo> inputs = infos_of(model.graph.inputs);
  std::vector<ValueInfo> defaulted_inputs = infos_of(model.graph.defaulted_inputs);
  std::vector<ValueInfo> outputs = infos_of(model.graph.outputs);
  std::filesystem::path folder;
  std::shared_ptr<SessionCounts> counts = std::make_shared<SessionCounts>();
  /// Protects the members below. It is recursive because making the attachment may open a variant.
  std::recursive_mutex extras_mutex;
  std::vector<std::shared_ptr<const State>> variants;
  std::shared_ptr<void> attachment;
};

Session internal::open_session(onnx::Model model, const SessionOptions& options, const runtime::Hooks& hooks,
                               const std::filesystem::path& folder) {
  Session session(std::make_shared<Session::State>(std::move(model), runtime::operators_of(options.registry),
                                                   options, hooks));
  session.state().folder = folder;
  return session;
}

Session runtime::shared(const Session& session) { return Session(session.state().shared_from_this()); }
const onnx::Model& runtime::model_in(const Session& session) { return session.state().model; }
const std::filesystem::path& runtime::model_folder(const Session& session) { return session.state().folder; }

std::optional<vk::Device> runtime::device_of(const Session& session) {
  return session.state().runner ? std::optional(session.state().runner->device()) : std::nullopt;
}

runtime::TensorPool* runtime::tensor_pool_of(const Session& session) {
  return session.state().runner ? &session.state().runner->tensors() : nullptr;
}

Session runtime::open_variant(const Session& session, onnx::Model edited) {
  Session::State& original = session.state();
  auto variant = std::make_shared<Session::State>(std::move(edited), original);
  variant->counts = original.counts;
  const std::scoped_lock lock(original.extras_mutex);
  original.variants.push_back(variant);
  return Session(std::move(variant));
}

Session runtime::open_beside(const Session& session, ModelWithOperators model) {
  const SessionOptions options{.precision = Precision::model,
                               .device = std::string(kReferenceDevice),
                               .vulkan_device = device_of(session)};
  return Session(
      std::make_shared<Session::State>(std::move(model.model), std::move(model.registry), options));
}

std::shared_ptr<void> runtime::attachment_of(const Session& session,
                                             const std::function<std::shared_ptr<void>()>& make) {
  Session::State& state = session.state();
  if (state.runner) os::refuse_after_fork();
  const std::scoped_lock lock(state.extras_mutex);
  if (!state.attachment) state.attachment = make();
  return state.attachment;
}

Session::Session(std::shared_ptr<State> state) : state_(std::move(state)) {}
Session::Session(const std::filesystem::path& model, const SessionOptions& options)
    : Session(internal::open_session(onnx::read_model(model), options, {}, absolute_folder_of(model))) {}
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
  std::vector<Value> outputs = state_->start_with_state(feeds, next, options, {}).get();
  state = std::move(next);
  return outputs;
}

const runtime::HeldValue* runtime::held_in(const RunState& state, const std::string& input) {
  return Session::State::held_in(state, input);
}

void runtime::hold(RunState& state, const std::string& input, HeldValue value) {
  Session::State::hold(state, input, std::move(value));
}

PendingRun runtime::start_ahead(Session& session, const Feeds& feeds, RunState& state,
                                int64_t reserved_slices, const RunOptions& options) {
  return session.state().start_with_state(
      feeds, state, options,
      {.trusts_lengths = true, .reserved_slices = reserved_slices, .plans_for_more_slices = true});
}

std::map<std::string, int64_t> Session::stats() const {
  std::map<std::string, int64_t> counters;
  if (state_->runner) counters = state_->runner->stats();
  int64_t lowerings = state_->lowerings.count();
  int64_t overflows = state_->lowerings.overflow_count();
  const std::scoped_lock lock(state_->extras_mutex);
  for (const std::shared_ptr<const State>& variant : state_->variants) {
    lowerings += variant->lowerings.count();
    overflows += variant->lowerings.overflow_count();
  }
  const SessionCounts& counts = *state_->counts;
  counters.insert({{"runs", counts.runs},
                   {"lowerings", lowerings},
                   {"float16_overflows", overflows},
                   {"segments", counts.segments},
                   {"waits", counts.waits},
                   {"host_ops", counts.host_ops},
                   {"transferred_bytes", counts.transferred_bytes},
                   {"pipelines_created", 0},
                   {"simplified_programs", 0},
                   {"precompiled_programs", 0},
                   {"recordings", 0},
                   {"copied_cache_bytes", 0},
                   {"dispatches", counts.dispatches},
                   {"device_lost", 0},
                   {"uploaded_weight_bytes", 0},
                   {"device_bytes", 0}});
  return counters;
}

}  // namespace pumice
