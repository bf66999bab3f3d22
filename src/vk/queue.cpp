#include "vk/queue.hpp"

#include <pumice/error.hpp>

#include "support/os.hpp"

namespace pumice::vk::detail {

// A spinning core takes power and thermal headroom from a GPU on the same chip, and a software device needs
// the core itself.
std::chrono::microseconds polling_time(const Capabilities& device) {
  return std::chrono::microseconds(device.kind == DeviceKind::discrete ? 3000 : 0);
}

Fence::Fence(Queue& queue)
    : queue_(queue),
      handle_(queue.api_.device, queue.api_.CreateFence, queue.api_.DestroyFence,
              VkFenceCreateInfo{VK_STRUCTURE_TYPE_FENCE_CREATE_INFO}, "create a fence") {}

void Fence::reset() {
  VkFence fence = handle_.get();
  check(queue_.api_.ResetFences(queue_.api_.device, 1, &fence), "reset a fence");
  has_ended_ = false;
}

bool Fence::has_ended(uint64_t nanoseconds) {
  if (has_ended_ || os::is_forked_child()) return true;
  const DeviceApi& api = queue_.api_;
  VkFence fence = handle_.get();
  const VkResult result = nanoseconds == 0 ? api.GetFenceStatus(api.device, fence)
                                           : api.WaitForFences(api.device, 1, &fence, VK_TRUE, nanoseconds);
  if (result == VK_NOT_READY || result == VK_TIMEOUT) return false;
  if (result < 0) queue_.fail_from_now_on(result);
  has_ended_ = true;
  return true;
}

bool Fence::done() {
  if (!has_ended()) return false;
  queue_.settle();
  return true;
}

void Fence::wait() {
  // Waking from a blocking wait costs tens of microseconds, which matters only to short work.
  const auto deadline = std::chrono::steady_clock::now() + queue_.polling_time_;
  uint64_t patience = 0;
  while (!has_ended(patience)) {
    if (std::chrono::steady_clock::now() >= deadline) patience = UINT64_MAX;
  }
  queue_.settle();
}

Queue::Queue(const DeviceApi& api, VkQueue handle, std::mutex* shared_mutex, ValidationLog& validation,
             std::chrono::microseconds polling_time)
    : api_(api),
      handle_(handle),
      validation_(validation),
      polling_time_(polling_time),
      submit_mutex_(shared_mutex != nullptr ? *shared_mutex : own_submit_mutex_) {}

std::shared_ptr<Fence> Queue::submit(Batch batch) {
  throw_if_failed();
  constexpr VkPipelineStageFlags kWaitingStages = VK_PIPELINE_STAGE_ALL_COMMANDS_BIT;
  const VkSubmitInfo info{.sType = VK_STRUCTURE_TYPE_SUBMIT_INFO,
                          .waitSemaphoreCount = batch.wait != nullptr ? 1U : 0U,
                          .pWaitSemaphores = &batch.wait,
                          .pWaitDstStageMask = &kWaitingStages,
                          .commandBufferCount = static_cast<uint32_t>(batch.command_buffers.size()),
                          .pCommandBuffers = batch.command_buffers.data(),
                          .signalSemaphoreCount = batch.signal != nullptr ? 1U : 0U,
                          .pSignalSemaphores = &batch.signal};
  std::shared_ptr<Fence> fence = take_fence();
  // Made first, since nothing may fail between the submit and holding its resources.
  std::list<InFlight> entry(1);
  entry.front() = {.fence = fence, .resources = std::move(batch.resources)};
  bool has_predecessors = false;
  {
    const std::scoped_lock submitting(submit_mutex_);
    const VkResult result = api_.QueueSubmit(handle_, 1, &info, fence->handle_.get());
    if (result == VK_ERROR_DEVICE_LOST) fail_from_now_on(result);
    check(result, "submit work");
    const std::scoped_lock listing(in_flight_mutex_);
    has_predecessors = !in_flight_.empty();
    in_flight_.splice(in_flight_.end(), entry);
  }
  ++submissions_;
  // A caller who never waits must not pile up finished work.
  if (has_predecessors) release_finished();
  prepare_next_fence();
  return fence;
}

std::shared_ptr<Fence> Queue::take_fence() {
  {
    const std::scoped_lock lock(in_flight_mutex_);
    if (next_fence_) return std::move(next_fence_);
  }
  return fences_.lend(*this);
}

void Queue::prepare_next_fence() {
  std::shared_ptr<Fence> fence;
  try {
    fence = fences_.lend(*this);
  } catch (const std::exception&) {
    return;  // The batch is on its way, so the next submit is the one to try again and report it.
  }
  const std::scoped_lock lock(in_flight_mutex_);
  next_fence_.swap(fence);
}

void Queue::release_finished() {
  while (true) {
    InFlight finished;  // Outlives the lock, since freeing memory can be slow.
    const std::scoped_lock lock(in_flight_mutex_);
    if (in_flight_.empty() || !in_flight_.front().fence->has_ended()) return;
    finished = std::move(in_flight_.front());
    in_flight_.pop_front();
  }
}

void Queue::drain() {
  std::unique_lock lock(in_flight_mutex_);
  // Counted, since other threads may go on submitting.
  for (size_t left = in_flight_.size(); left > 0 && !in_flight_.empty(); --left) {
    const std::shared_ptr<Fence> oldest = in_flight_.front().fence;
    lock.unlock();
    while (!oldest->has_ended(UINT64_MAX)) {
    }
    release_finished();
    lock.lock();
  }
}

bool Queue::is_idle() {
  settle();
  const std::scoped_lock lock(in_flight_mutex_);
  return in_flight_.empty();
}

void Queue::settle() {
  os::refuse_after_fork();
  release_finished();
  throw_if_failed();
}

void Queue::throw_if_failed() {
  os::refuse_after_fork();
  check(failure_, "run work on the device");
  validation_.throw_if_reported();
}

}  // namespace pumice::vk::detail
