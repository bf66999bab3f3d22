#include "runtime/engine.hpp"

#include "onnx/check.hpp"
#include "runtime/calibration/cache.hpp"
#include "runtime/device_facts.hpp"
#include "runtime/feeds.hpp"
#include "runtime/tuning_file.hpp"
#include "support/fail.hpp"
#include "support/settings.hpp"

namespace pumice::runtime {
namespace {

onnx::Model supported(onnx::Model model, const onnx::Registry& registry) {
  onnx::require_supported(model, registry);
  return model;
}

std::set<const onnx::Node*> nodes_to_keep_float32(const onnx::Model& model, const SessionOptions& options) {
  for (const std::string& label : options.keep_fp32) {
    if (!onnx::nodes_labelled(model.graph, label).empty()) continue;
    fail<ArgumentError>("the model has no node {} to keep in fp32; use a name that `pumice verify` shows",
                        quote(label));
  }
  std::set<const onnx::Node*> kept;
  for (const std::string& label : compile_options(options, model).keep_fp32)
    kept.merge(onnx::nodes_labelled(model.graph, label));
  return kept;
}

/// The nodes of `graph` that have the labels of these nodes of another.
std::set<const onnx::Node*> same_nodes_in(const onnx::Graph& graph,
                                          const std::set<const onnx::Node*>& nodes) {
  std::set<const onnx::Node*> same;
  for (const onnx::Node* node : nodes) same.merge(onnx::nodes_labelled(graph, label(*node)));
  return same;
}

std::shared_ptr<GpuRunner> runner_for(const onnx::Model& model, const SessionOptions& options,
                                      const Hooks& hooks) {
  const std::optional<vk::Device> device = device_for(options);
  if (!device) return nullptr;
  const Settings settings = read_settings();
  const bool must_compile = settings.unoptimised || hooks.observer || hooks.tuning || hooks.discovery;
  Precompiled precompiled(must_compile ? nullptr : model.archive);
  const vk::Capabilities& capabilities = device->capabilities();
  target::DeviceFacts facts = precompiled.settle_facts(facts_of(*device, precompiled), capabilities);
  schedule::PerformanceModel performance =
      performance_model_for(capabilities, hooks.tuning ? hooks.tuning : load_tuning(capabilities));
  // The facts are settled first, so that calibrating a device does not make its compiled files stale.
  calibrate_as_asked(*device, facts, performance, hooks.progress);
  return std::make_shared<GpuRunner>(
      *device, RunnerOptions{.facts = std::move(facts),
                             .performance = std::move(performance),
                             .compile = {.precision = compile_options(options, model).precision,
                                         .unoptimised = settings.unoptimised,
                                         .verifies = settings.validate,
                                         .on_dump = hooks.observer},
                             .progress = hooks.progress,
                             .on_timings = hooks.on_timings,
                             .on_host_timing = hooks.on_host_timing,
                             .precompiled = precompiled});
}

}  // namespace

std::optional<vk::Device> device_for(const SessionOptions& options) {
  if (options.vulkan_device) return options.vulkan_device;
  if ((options.device.empty() ? read_settings().device : options.device) == kReferenceDevice)
    return std::nullopt;
  return vk::Device::shared(options.device);
}

onnx::CompileOptions compile_options(const SessionOptions& options, const onnx::Model& model) {
  onnx::CompileOptions chosen = model.compiled_with.value_or(onnx::CompileOptions{read_settings().precision});
  chosen.precision = options.precision.value_or(chosen.precision);
  chosen.keep_fp32.insert(chosen.keep_fp32.end(), options.keep_fp32.begin(), options.keep_fp32.end());
  return chosen;
}

Engine::Engine(onnx::Model read, std::shared_ptr<const onnx::Registry> operators,
               const SessionOptions& options, const Hooks& hooks)
    : registry(std::move(operators)),
      model(supported(std::move(read), *registry)),
      definitions{model, *registry, nodes_to_keep_float32(model, options)},
      runner(runner_for(model, options, hooks)),
      lowerings(definitions, runner.get(), hooks.discovery) {
  const std::optional<InputShapes> shapes = fixed_input_shapes(model.graph);
  if (!shapes || hooks.may_never_run) return;
  onnx::Scope scope(model.graph);
  for (const onnx::Declaration& input : model.graph.inputs) {
    scope.set(input.info.name, {DeviceTensor{.type = input.info.type, .shape = shapes->at(input.info.name)}});
  }
  lowerings.prepare(scope, hooks.is_cancelled);
}

Engine::Engine(onnx::Model edited, const Engine& original)
    : registry(original.registry),
      model(supported(std::move(edited), *registry)),
      definitions{model, *registry, same_nodes_in(model.graph, original.definitions.kept_float32)},
      runner(original.runner),
      lowerings(definitions, runner.get(), std::nullopt) {}

onnx::Scope Engine::scope_of(const Feeds& feeds) const {
  onnx::Scope scope(model.graph);
  for (const onnx::Declaration& input : model.graph.inputs) {
    if (input.info.is_optional) scope.set(input.info.name, {Value::none()});
  }
  for (const auto& [name, value] : feeds) scope.set(name, {value});
  return scope;
}

}  // namespace pumice::runtime
