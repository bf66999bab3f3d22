#pragma once

#include "vk/allocator.hpp"
#include "vk/bridge.hpp"

namespace pumice::vk::detail {

/// What a Buffer, and each recording that uses it, keeps alive.
struct BufferState : std::enable_shared_from_this<BufferState> {
  /// Without memory.
  BufferState(Context& context, uint64_t size);
  BufferState(Context& context, uint64_t size, VkBuffer adopted);

  [[nodiscard]] bool is_adopted() const { return owned_handle.get() == nullptr; }
  [[nodiscard]] bool has_memory() const { return memory != nullptr || is_adopted(); }
  /// Null unless the host may access it.
  [[nodiscard]] std::byte* host_address() const {
    return memory && memory->host_address() != nullptr ? memory->host_address() + offset : nullptr;
  }

  Context& context;
  uint64_t size;
  VkMemoryRequirements requirements{};
  /// Null before binding, and for an adopted buffer.
  std::shared_ptr<Allocation> memory;
  uint64_t offset = 0;
  bool owns_memory = false;
  Unique<VkBuffer> owned_handle;
  VkBuffer handle;
};

/// When memory is short it trims the pools and tries again, before it throws DeviceError.
std::shared_ptr<BufferState> allocate_buffer(Context& context, uint64_t size, Memory kind);

/// Recycles device buffers. One is idle when neither the host nor submitted work refers to it or its
/// memory. The lock is for other threads that trim it.
class BufferPool {
 public:
  std::shared_ptr<BufferState> take(Context& context, uint64_t size);
  std::shared_ptr<BufferState> find_idle(uint64_t size);
  void trim();

 private:
  std::mutex mutex_;
  std::vector<std::shared_ptr<BufferState>> buffers_;
};

[[noreturn]] void refuse_buffer(const Context& context, const BufferState* buffer);

/// Throws ArgumentError unless the range is of a buffer of this device that has memory.
inline BufferState& checked_buffer(const Context& context, const BufferRange& range) {
  BufferState* buffer = Bridge::buffer(range);
  if (buffer == nullptr || &buffer->context != &context || !buffer->has_memory())
    refuse_buffer(context, buffer);
  return *buffer;
}

}  // namespace pumice::vk::detail
