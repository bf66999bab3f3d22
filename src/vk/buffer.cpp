#include "vk/buffer.hpp"

#include <algorithm>

#include "support/fail.hpp"
#include "vk/bridge.hpp"
#include "vk/context.hpp"

namespace pumice::vk {

namespace detail {
namespace {

Unique<VkBuffer> create_buffer(const Context& context, uint64_t size) {
  const uint64_t most = context.capabilities().limits.allocation_bytes;
  if (size > most) {
    fail<UnsupportedError>("a buffer of {} bytes is above the device's limit of {}; use several", size, most);
  }
  const VkBufferCreateInfo info{.sType = VK_STRUCTURE_TYPE_BUFFER_CREATE_INFO,
                                .size = std::max<uint64_t>(size, 1),  // Vulkan has no empty buffers.
                                .usage = VK_BUFFER_USAGE_STORAGE_BUFFER_BIT |
                                         VK_BUFFER_USAGE_UNIFORM_BUFFER_BIT |
                                         VK_BUFFER_USAGE_TRANSFER_SRC_BIT | VK_BUFFER_USAGE_TRANSFER_DST_BIT};
  const DeviceApi& api = context.api();
  return {api.device, api.CreateBuffer, api.DestroyBuffer, info, "create a buffer"};
}

std::shared_ptr<Allocation> allocate(Context& context, const VkMemoryRequirements& requirements,
                                     Memory kind) {
  context.queue().release_finished();
  if (auto memory = Allocation::create(context.allocator(), requirements, kind)) return memory;
  // Work in flight may be all that holds on to the memory that is missing.
  context.queue().drain();
  context.trim();
  if (auto memory = Allocation::create(context.allocator(), requirements, kind)) return memory;
  fail<DeviceError>(
      "out of memory on {}: {} more bytes do not fit beside the {} in use; free some, or use a "
      "smaller model or batch",
      quote(context.capabilities().name), requirements.size,
      context.allocator().device_bytes() + context.allocator().host_bytes());
}

bool is_idle(const std::shared_ptr<BufferState>& buffer) {
  return buffer.use_count() == 1 && buffer->memory.use_count() == 1;
}

}  // namespace

BufferState::BufferState(Context& context, uint64_t size)
    : context(context), size(size), owned_handle(create_buffer(context, size)), handle(owned_handle.get()) {
  context.api().GetBufferMemoryRequirements(context.api().device, handle, &requirements);
}

BufferState::BufferState(Context& context, uint64_t size, VkBuffer adopted)
    : context(context), size(size), handle(adopted) {
  if (handle == nullptr) fail<ArgumentError>("cannot adopt a null VkBuffer");
  context.api().GetBufferMemoryRequirements(context.api().device, handle, &requirements);
  if (size > requirements.size) {
    fail<ArgumentError>("cannot adopt {} bytes of a VkBuffer that has at most {}", size, requirements.size);
  }
}

std::shared_ptr<BufferState> allocate_buffer(Context& context, uint64_t size, Memory kind) {
  auto buffer = std::make_shared<BufferState>(context, size);
  buffer->memory = allocate(context, buffer->requirements, kind);
  buffer->memory->bind(buffer->handle, 0);
  buffer->owns_memory = true;
  return buffer;
}

std::shared_ptr<BufferState> BufferPool::take(Context& context, uint64_t size) {
  context.queue().release_finished();
  if (auto idle = find_idle(size)) return idle;
  std::shared_ptr<BufferState> fresh = allocate_buffer(context, size, Memory::device);
  const std::scoped_lock lock(mutex_);
  // Requests that keep growing would otherwise leave a buffer of every size behind.
  std::erase_if(buffers_, [&](const auto& other) {
    return is_idle(other) && other->size < size && other->size >= size / 2;
  });
  buffers_.push_back(fresh);
  return fresh;
}

/// The smallest that fits and wastes no more than half of itself.
std::shared_ptr<BufferState> BufferPool::find_idle(uint64_t size) {
  const std::scoped_lock lock(mutex_);
  std::shared_ptr<BufferState> best;
  for (const std::shared_ptr<BufferState>& buffer : buffers_) {
    const bool fits = buffer->size >= size && buffer->size / 2 <= size;
    if (fits && is_idle(buffer) && (!best || buffer->size < best->size)) best = buffer;
  }
  return best;
}

void BufferPool::trim() {
  const std::scoped_lock lock(mutex_);
  std::erase_if(buffers_, is_idle);
}

void refuse_buffer(const Context& context, const BufferState* buffer) {
  if (buffer == nullptr) fail<ArgumentError>("a range is of no buffer; take it from Buffer::range");
  if (&buffer->context != &context) fail<ArgumentError>("a buffer belongs to another device");
  fail<ArgumentError>("a buffer has no memory; bind it before use");
}

}  // namespace detail

using detail::Bridge;
using detail::context_of;

BufferRange BufferRange::part(uint64_t offset, uint64_t size) const {
  if (offset > size_ || size > size_ - offset) {
    fail<ArgumentError>("{} bytes at offset {} lie outside a range of {} bytes", size, offset, size_);
  }
  return Bridge::range(buffer_, offset_ + offset, size);
}

Mapping& Mapping::operator=(Mapping&& other) noexcept {
  Mapping released;
  released.buffer_ = std::exchange(buffer_, std::move(other.buffer_));
  released.bytes_ = std::exchange(bytes_, std::exchange(other.bytes_, {}));
  return *this;
}

Mapping::~Mapping() {
  if (!buffer_ || !detail::may_destroy()) return;
  try {
    flush();
  } catch (const DeviceError&) {
    buffer_->context.queue().fail_from_now_on(VK_ERROR_MEMORY_MAP_FAILED);
  }
}

void Mapping::flush() const {
  if (buffer_) buffer_->memory->flush(buffer_->offset, bytes_.size());
}

void Mapping::invalidate() const {
  if (buffer_) buffer_->memory->invalidate(buffer_->offset, bytes_.size());
}

Buffer::Buffer(const Device& device, uint64_t size, Memory memory)
    : Buffer(Bridge::wrap(detail::allocate_buffer(context_of(device), size, memory), size)) {}

Buffer Buffer::unbound(const Device& device, uint64_t size) {
  return Bridge::wrap(std::make_shared<detail::BufferState>(context_of(device), size), size);
}

Buffer Buffer::adopt(const Device& device, VkBuffer_T* handle, uint64_t size) {
  return Bridge::wrap(std::make_shared<detail::BufferState>(context_of(device), size, handle), size);
}

detail::BufferState& Buffer::state() const {
  if (!state_) fail<ArgumentError>("the Buffer was never made, or was moved from");
  return *state_;
}

void Buffer::bind(const Buffer& other, uint64_t offset) {
  detail::BufferState& self = state();
  if (self.has_memory()) fail<ArgumentError>("the buffer already has memory, and cannot be bound again");
  const detail::BufferState& host = checked_buffer(self.context, other.range(offset, size_));
  if (host.is_adopted()) fail<ArgumentError>("cannot bind to an adopted buffer, whose memory is unknown");

  const uint64_t start = host.offset + offset;
  const VkMemoryRequirements& needs = self.requirements;
  if ((host.memory->block_offset() + start) % needs.alignment != 0) {
    fail<ArgumentError>("cannot bind at offset {}, which is not a multiple of {}", offset, needs.alignment);
  }
  if (needs.size > host.memory->size() - start ||
      (needs.memoryTypeBits >> host.memory->memory_type() & 1U) == 0) {
    fail<ArgumentError>("the memory at offset {} does not meet the buffer's requirements", offset);
  }
  host.memory->bind(self.handle, start);
  self.memory = host.memory;
  self.offset = start;
}

uint64_t Buffer::offset() const { return state().offset; }
bool Buffer::has_memory() const { return state_ && state_->has_memory(); }
bool Buffer::owns_memory() const { return state_ && state_->owns_memory; }
VkBuffer_T* Buffer::handle() const { return state_ ? state_->handle : nullptr; }

MemoryRequirements Buffer::requirements() const {
  const VkMemoryRequirements& needs = state().requirements;
  return {.size = needs.size, .alignment = needs.alignment, .memory_type_bits = needs.memoryTypeBits};
}

Mapping Buffer::map() const {
  const detail::BufferState& buffer = state();
  // Also on unified memory, so that what works on one device works on all.
  if (!buffer.memory || buffer.memory->kind() == Memory::device) {
    fail<ArgumentError>("only a buffer in Memory::upload or Memory::host can be mapped");
  }
  buffer.memory->invalidate(buffer.offset, size_);
  Mapping mapping;
  mapping.buffer_ = state_;
  mapping.bytes_ = {buffer.host_address(), size_};
  return mapping;
}

}  // namespace pumice::vk
