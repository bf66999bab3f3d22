#include "runtime/engine.hpp"

#include "onnx/check.hpp"
#include "runtime/feeds.hpp"
#include "runtime/target.hpp"
#include "support/settings.hpp"

namespace pumice::runtime {
namespace {

onnx::Model supported(onnx::Model model, const onnx::Registry& registry) {
  onnx::require_supported(model, registry);
  return model;
}

std::shared_ptr<GpuRunner> runner_for(const SessionOptions& options, const passes::Observer& observer) {
  const Settings settings = read_settings();
  if (!options.vulkan_device &&
      (options.device.empty() ? settings.device : options.device) == kReferenceDevice)
    return nullptr;
  const vk::Device device =
      options.vulkan_device ? *options.vulkan_device : vk::Device::shared(options.device);
  return std::make_shared<GpuRunner>(device,
                                     RunnerOptions{.target = target_for(device.capabilities()),
                                                   .float32_may_narrow = options.precision == Precision::fp16,
                                                   .debugging = {settings.unoptimised, observer}});
}

}  // namespace

Engine::Engine(onnx::Model read, std::shared_ptr<const onnx::Registry> operators,
               const SessionOptions& options, const passes::Observer& observer)
    : registry(std::move(operators)),
      model(supported(std::move(read), *registry)),
      runner(runner_for(options, observer)) {
  const std::optional<InputShapes> shapes = fixed_input_shapes(model.graph);
  if (!shapes) return;
  onnx::Scope scope(model.graph);
  for (const onnx::Declaration& input : model.graph.inputs) {
    scope.set(input.info.name, {DeviceValue{.type = input.info.type, .shape = shapes->at(input.info.name)}});
  }
  lowerings.prepare(scope);
}

onnx::Scope Engine::scope_of(const Feeds& feeds) const {
  onnx::Scope scope(model.graph);
  for (const onnx::Declaration& input : model.graph.inputs) {
    if (input.info.is_optional) scope.set(input.info.name, {Value::none()});
  }
  for (const auto& [name, value] : feeds) scope.set(name, {value});
  return scope;
}

}  // namespace pumice::runtime
