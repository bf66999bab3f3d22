#include <pumice/session.hpp>

#include <algorithm>

#include "eval/evaluate.hpp"
#include "onnx/check.hpp"
#include "onnx/reader.hpp"
#include "runtime/feeds.hpp"
#include "runtime/lowerings.hpp"
#include "runtime/target.hpp"
#include "support/element_type.hpp"
#include "support/fail.hpp"
#include "support/settings.hpp"

namespace pumice {
namespace {

using runtime::BoundLowering;
using runtime::GpuRunner;

constexpr std::string_view kReferenceDevice = "reference";

onnx::Model supported(onnx::Model model, const onnx::Registry& registry) {
  onnx::require_supported(model, registry);
  return model;
}

std::vector<ValueInfo> infos_of(const std::vector<onnx::Declaration>& declarations) {
  std::vector<ValueInfo> infos;
  infos.reserve(declarations.size());
  for (const onnx::Declaration& declaration : declarations) infos.push_back(declaration.info);
  return infos;
}

/// Null for the reference evaluator.
std::shared_ptr<GpuRunner> runner_for(const SessionOptions& options) {
  if (!options.vulkan_device &&
      (options.device.empty() ? read_settings().device : options.device) == kReferenceDevice) {
    return nullptr;
  }
  const vk::Device device =
      options.vulkan_device ? *options.vulkan_device : vk::Device::shared(options.device);
  return std::make_shared<GpuRunner>(
      device, runtime::RunnerOptions{.target = runtime::target_for(device.capabilities()),
                                     .float32_may_narrow = options.precision == Precision::fp16});
}

void check_bound_output(const std::string& name, const DeviceValue& value, const ir::Tensor& output,
                        std::span<const int64_t> symbol_values) {
  const std::vector<int64_t> shape = ir::evaluate(output.shape(), symbol_values);
  if (value.type != output.type() || value.shape != shape) {
    fail<ArgumentError>("the output {} is bound as {} of shape {}, but is {} of shape {}; bind it as that",
                        quote(name), value.type, value.shape, output.type(), shape);
  }
}

runtime::RunArguments arguments_for(const onnx::Graph& model, const BoundLowering& bound,
                                    const DeviceBindings& bindings, uint64_t alignment) {
  const auto& [graph, loaded] = *bound.lowering;
  const plan::Program& program = loaded->program;
  runtime::RunArguments arguments{.loaded = loaded, .symbol_values = bound.symbol_values};
  for (const auto& [name, value] : bindings.inputs) {
    const auto position = std::ranges::find(graph.inputs, name, &ir::Tensor::origin) - graph.inputs.begin();
    arguments.bound.emplace(program.inputs[position], value.range);
  }
  for (const auto& [name, value] : bindings.outputs) {
    const size_t position = runtime::output_position(model, name);
    check_bound_output(name, value, graph.outputs[position], bound.symbol_values);
    const size_t buffer = program.results[position];
    if (std::ranges::count(program.results, buffer) == 1) {
      arguments.bound.emplace(buffer, value.range);
    } else {
      arguments.copies.emplace_back(buffer, value.range);
    }
  }
  runtime::check_ranges(bindings, alignment);
  return arguments;
}

}  // namespace

struct PendingRun::State {
  std::shared_ptr<const runtime::Lowering> lowering;
  /// Positions among the model's outputs.
  std::vector<size_t> wanted;
  /// The results are in one of these two.
  std::optional<runtime::GpuRun> run;
  std::vector<Value> evaluated;

  [[nodiscard]] Value result(size_t position) const {
    return run ? run->finish().result(position) : evaluated[position];
  }
};

PendingRun::PendingRun(std::unique_ptr<State> state) : state_(std::move(state)) {}
PendingRun::PendingRun(PendingRun&&) noexcept = default;
PendingRun& PendingRun::operator=(PendingRun&&) noexcept = default;
PendingRun::~PendingRun() = default;

bool PendingRun::ready() const { return !state_ || !state_->run || state_->run->done(); }

std::vector<Value> PendingRun::get() {
  if (!state_) fail<ArgumentError>("this run's outputs were taken already; call get() once and keep them");
  const std::unique_ptr<State> state = std::move(state_);
  if (state->run) (void)state->run->finish();
  const ir::Graph& graph = state->lowering->graph;
  for (size_t i = 0; i < graph.checks.size(); ++i) {
    if (element_as_int(state->result(graph.outputs.size() + i), 0) != 0)
      throw ArgumentError(graph.checks[i].message);
  }
  std::vector<Value> outputs;
  for (const size_t position : state->wanted) {
    const Value output = state->result(position);
    outputs.push_back(state->run ? output : Value::copy_of(output.type(), output.shape(), output.bytes()));
  }
  return outputs;
}

struct Session::State {
  // The model is checked before a device is opened, let alone a shader compiled.
  State(onnx::Model read, const SessionOptions& options)
      : model(supported(std::move(read), registry)), runner(runner_for(options)) {
    if (const auto shapes = runtime::fixed_input_shapes(model.graph)) lowerings.find_or_make(*shapes);
  }

  PendingRun start(const Feeds& feeds, const DeviceBindings& bindings, std::vector<size_t> wanted) {
    const BoundLowering bound =
        lowerings.find_or_make(runtime::checked_input_shapes(model.graph, feeds, bindings.inputs));
    std::vector<const Value*> values;
    for (const ir::Tensor& input : bound.lowering->graph.inputs) {
      const auto fed = feeds.find(input.origin());
      values.push_back(fed == feeds.end() ? nullptr : &fed->second);
    }
    auto pending = std::make_unique<PendingRun::State>();
    pending->lowering = bound.lowering;
    pending->wanted = std::move(wanted);
    if (runner) {
      const uint64_t alignment = runner->device().capabilities().limits.binding_alignment;
      pending->run.emplace(runner->start(arguments_for(model.graph, bound, bindings, alignment), values));
    } else {
      pending->evaluated = evaluate(bound, values);
    }
    ++runs;
    return PendingRun(std::move(pending));
  }

  /// The feeds are copied, because a result may share an input's memory.
  std::vector<Value> evaluate(const BoundLowering& bound, const std::vector<const Value*>& feeds) {
    std::vector<Value> copies;
    copies.reserve(feeds.size());
    for (const Value* feed : feeds)
      copies.push_back(Value::copy_of(feed->type(), feed->shape(), feed->bytes()));
    host_ops = static_cast<int64_t>(model.graph.nodes.size());
    return eval::evaluate(ir::results_of(bound.lowering->graph), copies, bound.symbol_values);
  }

  onnx::Registry registry = onnx::Registry::standard();
  onnx::Model model;
  std::vector<ValueInfo> inputs = infos_of(model.graph.inputs);
  std::vector<ValueInfo> outputs = infos_of(model.graph.outputs);
  std::shared_ptr<GpuRunner> runner;
  runtime::Lowerings lowerings{model, registry, runner.get()};
  std::atomic<int64_t> runs = 0;
  std::atomic<int64_t> host_ops = 0;
};

Session::Session(const std::filesystem::path& model, const SessionOptions& options)
    : state_(std::make_unique<State>(onnx::read_model(model), options)) {}
Session::Session(std::span<const std::byte> model, const SessionOptions& options)
    : state_(std::make_unique<State>(onnx::read_model(model), options)) {}
Session::Session(Session&&) noexcept = default;
Session& Session::operator=(Session&&) noexcept = default;
Session::~Session() = default;

const std::vector<ValueInfo>& Session::inputs() const { return state_->inputs; }
const std::vector<ValueInfo>& Session::outputs() const { return state_->outputs; }

std::string Session::device_name() const {
  return state_->runner ? state_->runner->device().capabilities().name : std::string(kReferenceDevice);
}

std::vector<Value> Session::run(const Feeds& feeds, const std::vector<std::string>& output_names) {
  return run_async(feeds, output_names).get();
}

PendingRun Session::run_async(const Feeds& feeds, const std::vector<std::string>& output_names) {
  std::vector<size_t> wanted(output_names.empty() ? outputs().size() : output_names.size());
  for (size_t i = 0; i < wanted.size(); ++i) {
    wanted[i] = output_names.empty() ? i : runtime::output_position(state_->model.graph, output_names[i]);
  }
  return state_->start(feeds, {}, std::move(wanted));
}

PendingRun Session::run_bound(const Feeds& feeds, const DeviceBindings& bindings) {
  if (!state_->runner)
    fail<ArgumentError>("the reference evaluator cannot use device buffers; choose a Vulkan device");
  std::vector<size_t> wanted;
  for (size_t i = 0; i < outputs().size(); ++i) {
    if (!bindings.outputs.contains(outputs()[i].name)) wanted.push_back(i);
  }
  // What this thread has uploaded or computed for the bound inputs must be ahead of the run.
  state_->runner->device().stream().flush();
  return state_->start(feeds, bindings, std::move(wanted));
}

std::map<std::string, int64_t> Session::stats() const {
  std::map<std::string, int64_t> counters;
  if (state_->runner) counters = state_->runner->stats();
  counters.insert({{"runs", state_->runs},
                   {"lowerings", state_->lowerings.count()},
                   {"host_ops", state_->host_ops},
                   {"pipelines_created", 0},
                   {"recordings", 0},
                   {"dispatches", 0},
                   {"device_bytes", 0}});
  return counters;
}

}  // namespace pumice
