// Submitting and waiting, and keeping alive what the GPU still uses.
#pragma once

#include <atomic>
#include <chrono>
#include <list>
#include <span>

#include "vk/api.hpp"
#include "vk/recycler.hpp"
#include "vk/validation.hpp"

namespace pumice::vk::detail {

class Queue;

/// How long a wait polls before it blocks.
std::chrono::microseconds polling_time(const Capabilities& device);

/// Signals the end of one submission. It is reused only once nobody refers to it, so waiting needs no lock.
class Fence {
 public:
  explicit Fence(Queue& queue);
  void reset();

  /// Both throw DeviceError if the device was lost, and InternalError if validation found something.
  bool done();
  void wait();

 private:
  friend Queue;
  /// Waits up to `nanoseconds`. A failure counts as the end, and is left in the queue for `Queue::settle`.
  bool has_ended(uint64_t nanoseconds = 0);

  Queue& queue_;
  Unique<VkFence> handle_;
  std::atomic<bool> has_ended_ = false;
};

struct Batch {
  std::span<const VkCommandBuffer> command_buffers;
  /// Either may be null.
  VkSemaphore wait = nullptr;
  VkSemaphore signal = nullptr;
  /// Held until the batch has run.
  std::shared_ptr<const void> resources;
};

class Queue {
 public:
  /// `shared_mutex` is the application's lock on the queue, or null.
  Queue(const DeviceApi& api, VkQueue handle, std::mutex* shared_mutex, ValidationLog& validation,
        std::chrono::microseconds polling_time);
  Queue(const Queue&) = delete;
  Queue& operator=(const Queue&) = delete;
  ~Queue() = default;

  std::shared_ptr<Fence> submit(Batch batch);

  /// Lets go of the resources of the batches that have run.
  void release_finished();
  /// Waits for everything submitted so far. It reports no failure, so that destructors can use it.
  void drain();
  /// `release_finished`, and throws if the device failed or validation found something.
  void settle();
  /// For a failure that cannot be thrown where it happens, after which no result can be trusted.
  void fail_from_now_on(VkResult failure) { failure_ = failure; }
  [[nodiscard]] bool has_failed() const { return failure_ != VK_SUCCESS; }
  /// Whether everything submitted has run.
  bool is_idle();

  [[nodiscard]] VkQueue handle() const { return handle_; }
  std::mutex& submit_mutex() { return submit_mutex_; }
  [[nodiscard]] int64_t submissions() const { return submissions_; }

 private:
  friend Fence;
  struct InFlight {
    std::shared_ptr<Fence> fence;
    std::shared_ptr<const void> resources;
  };

  std::shared_ptr<Fence> take_fence();
  void prepare_next_fence();
  void throw_if_failed();

  const DeviceApi& api_;
  VkQueue handle_;
  ValidationLog& validation_;
  std::chrono::microseconds polling_time_;
  std::atomic<VkResult> failure_ = VK_SUCCESS;
  std::atomic<int64_t> submissions_ = 0;
  Recycler<Fence> fences_{64};

  std::mutex own_submit_mutex_;
  std::mutex& submit_mutex_;
  /// Apart from the other lock, which an application may hold while it waits.
  std::mutex in_flight_mutex_;
  std::list<InFlight> in_flight_;
  /// Reset while the GPU works, which keeps that call out of the time between a request and its submit.
  std::shared_ptr<Fence> next_fence_;
};

}  // namespace pumice::vk::detail
