// Device and Instance.
#include <cstdio>
#include <future>

#include "support/fail.hpp"
#include "support/os.hpp"
#include "support/settings.hpp"
#include "support/thread_map.hpp"
#include "vk/bridge.hpp"
#include "vk/context.hpp"
#include "vk/glsl.hpp"
#include "vk/names.hpp"
#include "vk/pipelines.hpp"
#include "vk/private_api.hpp"
#include "vk/selection.hpp"

namespace pumice::vk {

namespace detail {

struct DeviceState {
  explicit DeviceState(std::shared_ptr<Context> opened) : context(std::move(opened)), pipelines(*context) {}

  std::shared_ptr<Context> context;
  Pipelines pipelines;
  ObjectCache<std::string, bool> probes;
  ThreadMap<Stream> streams;
};

struct InstanceState {
  std::shared_ptr<Driver> driver;
  std::vector<PhysicalDevice> devices;
  std::vector<Capabilities> capabilities;
  std::mutex opening;
  std::map<size_t, Device> opened;
  ThreadMap<size_t> active;
};

Context& context_of(const Device& device) {
  const std::shared_ptr<DeviceState>& state = Bridge::state(device);
  if (!state) fail<ArgumentError>("the Device was moved from");
  os::refuse_after_fork();
  return *state->context;
}

namespace {

/// Gets glslang ready beside the caller's wait for the driver, if it is likely to be needed. Destroying
/// the result waits for it, so that no thread is left inside glslang when the process exits.
std::future<void> warm_up_unless_cached(const std::string& cache_folder) {
  if (is_cache_warm(cache_folder)) return {};
  // "Deferred" lets a process that may not start threads do without.
  return std::async(std::launch::async | std::launch::deferred, warm_up_glsl_compiler);
}

Device open_device(const std::shared_ptr<Driver>& driver, PhysicalDevice device,
                   const Handles& adopted = {}) {
  [[maybe_unused]] const std::future<void> warm_up =
      warm_up_unless_cached(driver->configuration().cache_folder);
  return Bridge::wrap(
      std::make_shared<DeviceState>(std::make_shared<Context>(driver, std::move(device), adopted)));
}

Device open_once(InstanceState& instance, size_t index, bool was_asked_for) {
  const std::scoped_lock lock(instance.opening);
  if (const auto found = instance.opened.find(index); found != instance.opened.end()) return found->second;
  const PhysicalDevice& device = instance.devices[index];
  if (!was_asked_for && device.capabilities.kind == DeviceKind::software) {
    os::write_text(stderr,
                   text("pumice: no Vulkan GPU was found, so the software driver {} is used, which is slow\n",
                        quote(device.capabilities.name)));
  }
  return instance.opened.emplace(index, open_device(instance.driver, device)).first->second;
}

std::vector<Pipeline> build_pipelines(const Device& device, std::span<const PipelineSource> sources,
                                      Accesses accesses, std::span<const std::string_view> driver_code,
                                      const std::function<void()>& on_built,
                                      const OnPipelineFailure& on_failure) {
  Context& context = context_of(device);
  std::vector<Pipeline> pipelines;
  pipelines.reserve(sources.size());
  for (auto& built :
       Bridge::state(device)->pipelines.get(sources, accesses, driver_code, on_built, on_failure))
    pipelines.push_back(built ? Bridge::wrap(context, std::move(built)) : Pipeline());
  return pipelines;
}

std::string or_from_settings(const std::string& selection) {
  return selection.empty() ? read_settings().device : selection;
}

/// The one mutable global, since opening a device takes half a second. It owns no device, and is never
/// destroyed, so that static destructors may still use it.
struct SharedDevices {
  static SharedDevices& get() {
    static auto* const kOnly = new SharedDevices;
    return *kOnly;
  }

  std::mutex mutex;
  std::map<
      std::tuple<std::string, std::string, std::string, std::vector<std::string>, double, std::string, bool>,
      std::weak_ptr<DeviceState>>
      devices;
};

}  // namespace

std::string driver_code_of(const Device& device, const PipelineSource& source) {
  context_of(device);
  return Bridge::state(device)->pipelines.driver_code_of(source);
}

std::vector<Pipeline> pipelines_from(const Device& device, std::span<const PipelineSource> sources,
                                     std::span<const std::string_view> driver_code,
                                     const std::function<void()>& on_built,
                                     const OnPipelineFailure& on_failure) {
  return build_pipelines(device, sources, Accesses::in_bounds, driver_code, on_built, on_failure);
}

bool probe_once(const Device& device, const std::string& name, const std::function<bool()>& probe) {
  return *Bridge::state(device)->probes.get(name, probe);
}

PipelineStatistics statistics_of(const Pipeline& pipeline) {
  const PipelineState* state = Bridge::state(pipeline);
  return state != nullptr ? state->statistics : PipelineStatistics();
}

const std::string& cache_identity_of(const Device& device) {
  return context_of(device).physical_device().cache_identity;
}

const std::string& cache_folder_of(const Device& device) {
  return context_of(device).driver().configuration().cache_folder;
}

bool is_lost(const Device& device) { return Bridge::state(device)->context->queue().has_failed(); }

}  // namespace detail

using detail::Bridge;
using detail::context_of;

Device Device::shared(const std::string& selection) {
  os::refuse_after_fork();
  const Settings settings = read_settings();
  detail::SharedDevices& shared = detail::SharedDevices::get();
  const std::scoped_lock lock(shared.mutex);
  std::erase_if(shared.devices, [](const auto& entry) { return entry.second.expired(); });
  const auto slot_for = [&](const std::string& name) -> std::weak_ptr<detail::DeviceState>& {
    return shared.devices[{name, settings.profile, settings.family, settings.disabled_features,
                           settings.submission_milliseconds, settings.cache_folder, settings.validate}];
  };
  const auto usable = [](const std::weak_ptr<detail::DeviceState>& slot) {
    auto state = slot.lock();
    return state && !state->context->queue().has_failed() ? state : nullptr;
  };
  auto& as_named = slot_for(detail::or_from_settings(selection));
  if (auto state = usable(as_named)) return Device(std::move(state));

  // Started here already, because creating the instance is much of the wait.
  [[maybe_unused]] const std::future<void> warm_up = detail::warm_up_unless_cached(settings.cache_folder);
  const Instance instance;
  // It may be open under another name.
  auto& by_index = slot_for(std::to_string(instance.find(selection)));
  auto state = usable(by_index);
  if (!state) state = instance.device(selection).state_;
  as_named = by_index = state;
  return Device(std::move(state));
}

Device Device::adopt(const Handles& handles, const Features& enabled, const Options& options) {
  if (handles.instance == nullptr || handles.physical_device == nullptr || handles.device == nullptr ||
      handles.queue == nullptr) {
    fail<ArgumentError>("adopting needs an instance, a physical device, a device and a queue");
  }
  detail::Configuration configuration(options);
  // An application has nothing to enable for these two. They follow from the device and the other features.
  Features usable = enabled;
  usable.full_subgroups = usable.lane_layout = true;
  configuration.profile.features = detail::common_features(configuration.profile.features, usable);
  const auto driver = std::make_shared<detail::Driver>(
      std::move(configuration), handles.loader != nullptr ? handles.loader : options.loader, handles.instance,
      handles.vulkan);
  auto device = probe(*driver, handles.physical_device, handles.queue_family);
  if (!device) {
    fail<ArgumentError>("cannot adopt the device: it needs Vulkan 1.1, and compute in queue family {}",
                        handles.queue_family);
  }
  return detail::open_device(driver, std::move(*device), handles);
}

const Capabilities& Device::capabilities() const { return context_of(*this).capabilities(); }

Handles Device::handles() const {
  detail::Context& context = context_of(*this);
  return {.instance = context.driver().api().instance,
          .physical_device = context.physical_device().handle,
          .device = context.api().device,
          .queue = context.queue().handle(),
          .queue_family = context.physical_device().queue_family,
          .queue_mutex = &context.queue().submit_mutex(),
          .vulkan = context.driver().version(),
          .loader = context.driver().api().loader};
}

Pipeline Device::pipeline(const PipelineSource& source) const { return pipelines({&source, 1}).front(); }

std::vector<Pipeline> Device::pipelines(std::span<const PipelineSource> sources,
                                        const std::function<void()>& on_built) const {
  return detail::build_pipelines(*this, sources, detail::Accesses::unknown, {}, on_built, {});
}

Stream& Device::stream() const {
  detail::Context& context = context_of(*this);
  return state_->streams.get([&] { return Bridge::stream(context.shared_from_this()); });
}

void Device::trim() const {
  detail::Context& context = context_of(*this);
  if (Stream* stream = state_->streams.find()) Bridge::trim(*stream);
  context.trim();
  state_->pipelines.trim();
}

std::map<std::string, int64_t> Device::stats() const {
  detail::Context& context = context_of(*this);
  context.queue().release_finished();
  std::map<std::string, int64_t> stats{{"device_bytes", context.allocator().device_bytes()},
                                       {"host_bytes", context.allocator().host_bytes()},
                                       {"reserved_bytes", context.allocator().reserved_bytes()},
                                       {"submissions", context.queue().submissions()},
                                       {"streams", state_->streams.size()},
                                       {"validation_messages", context.driver().validation().total()}};
  state_->pipelines.add_stats(stats);
  return stats;
}

Instance::Instance(const Options& options) : state_(std::make_unique<detail::InstanceState>()) {
  state_->driver = std::make_shared<detail::Driver>(detail::Configuration(options), options.loader);
  const detail::InstanceApi& api = state_->driver->api();
  const detail::System& system = state_->driver->configuration().system;
  const auto query = [&](auto... out) {
    const VkResult result = api.EnumeratePhysicalDevices(api.instance, out...);
    // The loader's answer when the drivers that are installed find no hardware.
    if (result == VK_ERROR_INITIALIZATION_FAILED) detail::fail_for_want_of_a_driver(system);
    detail::check(result, "list Vulkan's devices");
  };
  for (VkPhysicalDevice handle : detail::enumerate<VkPhysicalDevice>(query)) {
    if (auto device = probe(*state_->driver, handle)) {
      state_->capabilities.push_back(device->capabilities);
      state_->devices.push_back(std::move(*device));
    }
  }
  if (state_->devices.empty()) detail::fail_for_want_of_a_driver(system);
}

Instance::Instance(Instance&&) noexcept = default;
Instance& Instance::operator=(Instance&&) noexcept = default;
Instance::~Instance() = default;

const std::vector<Capabilities>& Instance::devices() const { return state_->capabilities; }

size_t Instance::find(const std::string& selection) const {
  return detail::select_device(devices(), detail::or_from_settings(selection));
}

Device Instance::device(const std::string& selection) const {
  return detail::open_once(*state_, find(selection), !detail::or_from_settings(selection).empty());
}

Device Instance::device() const {
  const size_t* active = state_->active.find();
  return active != nullptr ? detail::open_once(*state_, *active, true) : device("");
}

void Instance::activate(const std::string& selection) {
  const size_t index = find(selection);
  state_->active.get([&] { return index; }) = index;
}

}  // namespace pumice::vk
