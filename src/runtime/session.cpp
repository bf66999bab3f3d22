#include <pumice/session.hpp>

#include <algorithm>

#include "onnx/reader.hpp"
#include "runtime/engine.hpp"
#include "runtime/feeds.hpp"
#include "runtime/interpreter.hpp"
#include "runtime/user_operators.hpp"
#include "support/element_type.hpp"
#include "support/fail.hpp"

namespace pumice {
namespace {

std::vector<ValueInfo> infos_of(const std::vector<onnx::Declaration>& declarations) {
  std::vector<ValueInfo> infos;
  infos.reserve(declarations.size());
  for (const onnx::Declaration& declaration : declarations) infos.push_back(declaration.info);
  return infos;
}

}  // namespace

struct PendingRun::State {
  std::optional<runtime::SegmentRun> last_segment;
  std::optional<vk::Submission> bound_outputs;
  /// Each is at hand already, or a position among the results of the last segment.
  std::vector<std::variant<Value, size_t>> outputs;
};

PendingRun::PendingRun(std::unique_ptr<State> state) : state_(std::move(state)) {}
PendingRun::PendingRun(PendingRun&&) noexcept = default;
PendingRun& PendingRun::operator=(PendingRun&&) noexcept = default;
PendingRun::~PendingRun() = default;

bool PendingRun::ready() const {
  return !state_ || ((!state_->last_segment || state_->last_segment->done()) &&
                     (!state_->bound_outputs || state_->bound_outputs->done()));
}

std::vector<Value> PendingRun::get() {
  if (!state_) fail<ArgumentError>("this run's outputs were taken already; call get() once and keep them");
  const std::unique_ptr<State> state = std::move(state_);
  if (state->bound_outputs) state->bound_outputs->wait();
  if (state->last_segment) state->last_segment->finish();
  std::vector<Value> outputs;
  for (const auto& output : state->outputs) {
    const auto* position = std::get_if<size_t>(&output);
    outputs.push_back(position != nullptr ? state->last_segment->result(*position) : std::get<Value>(output));
  }
  return outputs;
}

struct Session::State : runtime::Engine {
  using Engine::Engine;

  PendingRun start(const Feeds& feeds, const DeviceBindings& bindings,
                   const std::vector<std::string>& wanted) {
    onnx::Scope scope = scope_of(feeds);
    for (const auto& [name, value] : bindings.inputs) scope.set(name, {value});
    runtime::Interpreter interpreter(lowerings, bindings.outputs);
    auto pending = std::make_unique<PendingRun::State>(interpreter.run(scope));
    pending->bound_outputs = interpreter.write_bound_outputs(scope);
    for (const std::string& name : wanted) {
      if (const auto position =
              pending->last_segment ? pending->last_segment->position_of(name) : std::nullopt) {
        pending->outputs.emplace_back(*position);
      } else {
        pending->outputs.emplace_back(deep_copy(interpreter.on_host(scope, name)));
      }
    }
    ++runs;
    dispatches = interpreter.counts().dispatches;
    host_ops = interpreter.counts().host_ops;
    return PendingRun(std::move(pending));
  }

  [[nodiscard]] std::vector<std::string> outputs_apart_from(
      const std::map<std::string, DeviceValue>& bound) const {
    std::vector<std::string> names;
    for (const ValueInfo& output : outputs) {
      if (!bound.contains(output.name)) names.push_back(output.name);
    }
    return names;
  }

  std::vector<ValueInfo> inputs = infos_of(model.graph.inputs);
  std::vector<ValueInfo> outputs = infos_of(model.graph.outputs);
  std::atomic<int64_t> runs = 0;
  /// These two are of the latest run.
  std::atomic<int64_t> dispatches = 0;
  std::atomic<int64_t> host_ops = 0;
};

Session::Session(const std::filesystem::path& model, const SessionOptions& options)
    : state_(std::make_unique<State>(onnx::read_model(model), runtime::operators_of(options.registry),
                                     options)) {}
Session::Session(std::span<const std::byte> model, const SessionOptions& options)
    : state_(std::make_unique<State>(onnx::read_model(model), runtime::operators_of(options.registry),
                                     options)) {}
Session::Session(const std::map<std::string, te::Tensor>& outputs, const SessionOptions& options) {
  auto [model, registry] = runtime::model_of(outputs);
  state_ = std::make_unique<State>(std::move(model), std::move(registry), options);
}
Session::Session(Session&&) noexcept = default;
Session& Session::operator=(Session&&) noexcept = default;
Session::~Session() = default;

const std::vector<ValueInfo>& Session::inputs() const { return state_->inputs; }
const std::vector<ValueInfo>& Session::outputs() const { return state_->outputs; }

std::string Session::device_name() const {
  return state_->runner ? state_->runner->device().capabilities().name
                        : std::string(runtime::kReferenceDevice);
}

std::vector<Value> Session::run(const Feeds& feeds, const std::vector<std::string>& output_names) {
  return run_async(feeds, output_names).get();
}

PendingRun Session::run_async(const Feeds& feeds, const std::vector<std::string>& output_names) {
  for (const std::string& name : output_names) runtime::output_position(state_->model.graph, name);
  runtime::check_inputs(state_->model.graph, feeds, {});
  return state_->start(feeds, {}, output_names.empty() ? state_->outputs_apart_from({}) : output_names);
}

PendingRun Session::run_bound(const Feeds& feeds, const DeviceBindings& bindings) {
  if (!state_->runner)
    fail<ArgumentError>("the reference evaluator cannot use device buffers; choose a Vulkan device");
  runtime::check_inputs(state_->model.graph, feeds, bindings.inputs);
  for (const auto& [name, value] : bindings.outputs) runtime::output_position(state_->model.graph, name);
  runtime::check_ranges(bindings, state_->runner->device().capabilities().limits.binding_alignment);
  // What this thread has uploaded or computed for the bound inputs must be ahead of the run.
  state_->runner->device().stream().flush();
  return state_->start(feeds, bindings, state_->outputs_apart_from(bindings.outputs));
}

std::map<std::string, int64_t> Session::stats() const {
  std::map<std::string, int64_t> counters;
  if (state_->runner) counters = state_->runner->stats();
  counters.insert({{"runs", state_->runs},
                   {"lowerings", state_->lowerings.count()},
                   {"host_ops", state_->host_ops},
                   {"pipelines_created", 0},
                   {"recordings", 0},
                   {"dispatches", state_->dispatches},
                   {"device_bytes", 0}});
  return counters;
}

}  // namespace pumice
