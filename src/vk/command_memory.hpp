#pragma once

#include "vk/api.hpp"

namespace pumice::vk::detail {

/// The pools behind one recording. They grow as needed, and `reset` keeps what they have grown to. Having
/// its own is what lets a recording go from thread to thread without a lock.
class CommandMemory {
 public:
  static constexpr uint32_t kQueriesPerPool = 512;

  CommandMemory(const DeviceApi& api, uint32_t queue_family);
  /// Only once the GPU is done with all of it.
  void reset();

  VkCommandBuffer next_command_buffer();
  VkDescriptorSet next_descriptor_set(VkDescriptorSetLayout layout, uint32_t storage_buffers);
  VkQueryPool timestamp_pool(size_t index);

  /// The semaphore that the last batch signalled, or null. The next batch must wait for it.
  [[nodiscard]] VkSemaphore signalled() const { return signalled_; }
  void set_signalled(VkSemaphore semaphore) { signalled_ = semaphore; }
  /// One for the next batch to signal.
  VkSemaphore unsignalled();

 private:
  void open_next_descriptor_pool();

  const DeviceApi& api_;
  Unique<VkCommandPool> command_pool_;
  std::vector<VkCommandBuffer> command_buffers_;
  size_t command_buffers_used_ = 0;

  std::vector<Unique<VkDescriptorPool>> descriptor_pools_;
  size_t descriptor_pools_used_ = 0;
  uint32_t sets_left_ = 0;
  uint32_t storage_buffers_left_ = 0;

  std::vector<Unique<VkQueryPool>> timestamp_pools_;
  std::array<Unique<VkSemaphore>, 2> semaphores_;
  VkSemaphore signalled_ = nullptr;
};

}  // namespace pumice::vk::detail
