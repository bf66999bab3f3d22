// Device memory, on Vulkan Memory Allocator.
#pragma once

#include <pumice/vk.hpp>

#include <atomic>

#include "vk/physical_device.hpp"

namespace pumice::vk::detail {

/// Safe to call from several threads. It must outlive its allocations.
class Allocator {
 public:
  Allocator(const Driver& driver, const PhysicalDevice& device, VkDevice handle);
  Allocator(const Allocator&) = delete;
  Allocator& operator=(const Allocator&) = delete;
  ~Allocator();

  /// In live allocations of `Memory::device`, and of the other kinds.
  [[nodiscard]] int64_t device_bytes() const { return device_bytes_; }
  [[nodiscard]] int64_t host_bytes() const { return total_bytes_ - device_bytes_; }
  /// Taken from the driver, including the free parts of blocks.
  [[nodiscard]] int64_t reserved_bytes() const;

 private:
  friend class Allocation;

  const PhysicalDevice& device_;
  uint64_t limit_;
  bool poisons_;
  /// A VmaAllocator; VMA's types exist only inside allocator.cpp.
  void* vma_ = nullptr;
  std::atomic<int64_t> total_bytes_ = 0;
  std::atomic<int64_t> device_bytes_ = 0;
};

/// Memory that one or more buffers are bound to.
class Allocation {
 public:
  /// Null if the driver's budget or `Options::memory_limit` has no room for it.
  static std::shared_ptr<Allocation> create(Allocator& allocator, const VkMemoryRequirements& requirements,
                                            Memory kind);
  Allocation(const Allocation&) = delete;
  Allocation& operator=(const Allocation&) = delete;
  ~Allocation();

  void bind(VkBuffer buffer, uint64_t offset) const;

  [[nodiscard]] Memory kind() const { return kind_; }
  [[nodiscard]] uint64_t size() const { return size_; }
  [[nodiscard]] uint32_t memory_type() const { return memory_type_; }
  /// The driver's block that this is a part of, and where in it.
  [[nodiscard]] VkDeviceMemory block() const { return block_; }
  [[nodiscard]] uint64_t block_offset() const { return block_offset_; }

  /// Null unless the host may access it. It stays mapped, since mapping anew costs page faults.
  [[nodiscard]] std::byte* host_address() const { return host_address_; }
  [[nodiscard]] bool is_host_cached() const { return is_host_cached_; }
  /// These do nothing on coherent memory, and widen the range to whole atoms on the rest.
  void flush(uint64_t offset, uint64_t size) const;
  void invalidate(uint64_t offset, uint64_t size) const;

  /// Until a command has referred to it, the host can write it without asking what the GPU is doing.
  void mark_recorded() { was_recorded_.store(true, std::memory_order_relaxed); }
  [[nodiscard]] bool was_recorded() const { return was_recorded_.load(std::memory_order_relaxed); }

 private:
  Allocation(Allocator& allocator, uint64_t size, Memory kind);

  Allocator& allocator_;
  uint64_t size_;
  Memory kind_;
  bool is_within_limit_;
  /// A VmaAllocation.
  void* vma_ = nullptr;
  uint32_t memory_type_ = 0;
  VkDeviceMemory block_ = nullptr;
  uint64_t block_offset_ = 0;
  std::byte* host_address_ = nullptr;
  bool is_host_cached_ = false;
  std::atomic<bool> was_recorded_ = false;
};

}  // namespace pumice::vk::detail
