#include "vk/command_memory.hpp"

namespace pumice::vk::detail {
namespace {

constexpr uint32_t kSetsPerPool = 128;
constexpr uint32_t kStorageBuffersPerPool = 4 * kSetsPerPool;

}  // namespace

CommandMemory::CommandMemory(const DeviceApi& api, uint32_t queue_family)
    : api_(api),
      command_pool_(api.device, api.CreateCommandPool, api.DestroyCommandPool,
                    VkCommandPoolCreateInfo{.sType = VK_STRUCTURE_TYPE_COMMAND_POOL_CREATE_INFO,
                                            .queueFamilyIndex = queue_family},
                    "create a command pool") {}

void CommandMemory::reset() {
  check(api_.ResetCommandPool(api_.device, command_pool_.get(), 0), "reset a command pool");
  for (size_t index = 0; index < descriptor_pools_used_; ++index) {
    check(api_.ResetDescriptorPool(api_.device, descriptor_pools_[index].get(), 0),
          "reset a descriptor pool");
  }
  command_buffers_used_ = descriptor_pools_used_ = sets_left_ = storage_buffers_left_ = 0;
  // A recording dropped midway leaves a semaphore signalled, and the host cannot undo that.
  if (std::exchange(signalled_, nullptr) != nullptr) semaphores_ = {};
}

VkCommandBuffer CommandMemory::next_command_buffer() {
  if (command_buffers_used_ == command_buffers_.size()) {
    const VkCommandBufferAllocateInfo info{.sType = VK_STRUCTURE_TYPE_COMMAND_BUFFER_ALLOCATE_INFO,
                                           .commandPool = command_pool_.get(),
                                           .level = VK_COMMAND_BUFFER_LEVEL_PRIMARY,
                                           .commandBufferCount = 1};
    VkCommandBuffer handle = nullptr;
    check(api_.AllocateCommandBuffers(api_.device, &info, &handle), "allocate a command buffer");
    command_buffers_.push_back(handle);
  }
  return command_buffers_[command_buffers_used_++];
}

VkDescriptorSet CommandMemory::next_descriptor_set(VkDescriptorSetLayout layout, uint32_t storage_buffers) {
  // Counted here, because a driver need not report that a pool has run out.
  if (sets_left_ == 0 || storage_buffers_left_ < storage_buffers) open_next_descriptor_pool();
  const VkDescriptorSetAllocateInfo info{
      .sType = VK_STRUCTURE_TYPE_DESCRIPTOR_SET_ALLOCATE_INFO,
      .descriptorPool = descriptor_pools_[descriptor_pools_used_ - 1].get(),
      .descriptorSetCount = 1,
      .pSetLayouts = &layout};
  VkDescriptorSet set = nullptr;
  check(api_.AllocateDescriptorSets(api_.device, &info, &set), "allocate a descriptor set");
  --sets_left_;
  storage_buffers_left_ -= storage_buffers;
  return set;
}

void CommandMemory::open_next_descriptor_pool() {
  if (descriptor_pools_used_ == descriptor_pools_.size()) {
    constexpr std::array kSizes{
        VkDescriptorPoolSize{VK_DESCRIPTOR_TYPE_STORAGE_BUFFER, kStorageBuffersPerPool},
        VkDescriptorPoolSize{VK_DESCRIPTOR_TYPE_UNIFORM_BUFFER, kSetsPerPool}};
    const VkDescriptorPoolCreateInfo info{.sType = VK_STRUCTURE_TYPE_DESCRIPTOR_POOL_CREATE_INFO,
                                          .maxSets = kSetsPerPool,
                                          .poolSizeCount = kSizes.size(),
                                          .pPoolSizes = kSizes.data()};
    descriptor_pools_.emplace_back(api_.device, api_.CreateDescriptorPool, api_.DestroyDescriptorPool, info,
                                   "create a descriptor pool");
  }
  ++descriptor_pools_used_;
  sets_left_ = kSetsPerPool;
  storage_buffers_left_ = kStorageBuffersPerPool;
}

VkQueryPool CommandMemory::timestamp_pool(size_t index) {
  while (timestamp_pools_.size() <= index) {
    const VkQueryPoolCreateInfo info{.sType = VK_STRUCTURE_TYPE_QUERY_POOL_CREATE_INFO,
                                     .queryType = VK_QUERY_TYPE_TIMESTAMP,
                                     .queryCount = kQueriesPerPool};
    timestamp_pools_.emplace_back(api_.device, api_.CreateQueryPool, api_.DestroyQueryPool, info,
                                  "create a query pool");
  }
  return timestamp_pools_[index].get();
}

VkSemaphore CommandMemory::unsignalled() {
  Unique<VkSemaphore>& semaphore =
      semaphores_[signalled_ != nullptr && signalled_ == semaphores_[0].get() ? 1 : 0];
  if (semaphore.get() == nullptr) {
    semaphore = {api_.device, api_.CreateSemaphore, api_.DestroySemaphore,
                 VkSemaphoreCreateInfo{VK_STRUCTURE_TYPE_SEMAPHORE_CREATE_INFO}, "create a semaphore"};
  }
  return semaphore.get();
}

}  // namespace pumice::vk::detail
