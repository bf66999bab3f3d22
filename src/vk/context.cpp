#include "vk/context.hpp"

#include "support/os.hpp"
#include "vk/bridge.hpp"
#include "vk/buffer.hpp"
#include "vk/logical_device.hpp"

namespace pumice::vk {

namespace detail {
namespace {

VkQueue first_queue(const DeviceApi& api, uint32_t family) {
  VkQueue queue = nullptr;
  api.GetDeviceQueue(api.device, family, 0, &queue);
  return queue;
}

/// A pointer to `state` that also owns the context, and lets go of that last.
template <class State>
std::shared_ptr<State> with_context(Context& context, std::shared_ptr<State> state) {
  struct Both {
    std::shared_ptr<Context> context;
    std::shared_ptr<State> state;
  };
  State* address = state.get();
  return {std::make_shared<Both>(Both{context.shared_from_this(), std::move(state)}), address};
}

}  // namespace

Context::Context(std::shared_ptr<Driver> driver, PhysicalDevice device, const Handles& adopted)
    : driver_(std::move(driver)),
      device_(std::move(device)),
      handle_(driver_->is_adopted() ? adopted.device : create_logical_device(*driver_, device_),
              Closer{driver_.get()}),
      api_(driver_->api(), handle_.get(), capabilities().features),
      allocator_(*driver_, device_, handle_.get()),
      queue_(api_, driver_->is_adopted() ? adopted.queue : first_queue(api_, device_.queue_family),
             adopted.queue_mutex, driver_->validation(), polling_time(capabilities())) {
  os::watch_for_exit();
}

Context::~Context() {
  if (may_destroy()) queue_.drain();
}

void Context::Closer::operator()(VkDevice device) const {
  if (driver->is_adopted() || !may_destroy()) return;
  // Looked up here, since the table of functions may be what failed to load.
  const PFN_vkVoidFunction destroy = driver->api().GetDeviceProcAddr(device, "vkDestroyDevice");
  if (destroy != nullptr) reinterpret_cast<PFN_vkDestroyDevice>(destroy)(device, nullptr);
}

std::shared_ptr<CommandMemory> Context::lend_command_memory() {
  return command_memory_.lend(api_, device_.queue_family);
}

std::shared_ptr<BufferPool> Context::make_buffer_pool() {
  auto pool = std::make_shared<BufferPool>();
  const std::scoped_lock lock(pools_mutex_);
  std::erase_if(pools_, [](const std::weak_ptr<BufferPool>& other) { return other.expired(); });
  pools_.push_back(pool);
  return pool;
}

void Context::trim() {
  queue_.release_finished();
  command_memory_.trim();
  const std::scoped_lock lock(pools_mutex_);
  for (const std::weak_ptr<BufferPool>& entry : pools_) {
    if (const auto pool = entry.lock()) pool->trim();
  }
}

Buffer Bridge::wrap(std::shared_ptr<BufferState> state, uint64_t size) {
  Buffer buffer;
  Context& context = state->context;
  buffer.state_ = with_context(context, std::move(state));
  buffer.size_ = size;
  return buffer;
}

Pipeline Bridge::wrap(Context& context, std::shared_ptr<const PipelineState> state) {
  Pipeline pipeline;
  pipeline.state_ = with_context(context, std::move(state));
  return pipeline;
}

Submission Bridge::wrap(Context& context, std::shared_ptr<Fence> fence) {
  Submission submission;
  if (fence) submission.fence_ = with_context(context, std::move(fence));
  return submission;
}

}  // namespace detail

bool Submission::done() const { return !fence_ || fence_->done(); }

void Submission::wait() const {
  if (fence_) fence_->wait();
}

}  // namespace pumice::vk
