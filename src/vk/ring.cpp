#include "vk/ring.hpp"

#include "vk/bridge.hpp"
#include "vk/queue.hpp"

namespace pumice::vk::detail {

Ring::Ring(Context& context, Memory kind, uint32_t blocks, uint64_t block_bytes)
    : context_(&context), kind_(kind), block_bytes_(block_bytes), blocks_(blocks) {}

BufferRange Ring::take(uint64_t size) {
  // The most that Vulkan lets a device ask of a binding's offset, and the largest non-coherent atom.
  constexpr uint64_t kAlignment = 256;
  std::shared_ptr<BufferState>& buffer = blocks_[current_].buffer;
  if (!buffer) buffer = allocate_buffer(*context_, block_bytes_, kind_);
  const BufferRange range = Bridge::range(buffer.get(), used_, size);
  used_ = std::min(block_bytes_, used_ + ((size + kAlignment - 1) / kAlignment * kAlignment));
  return range;
}

void Ring::advance(std::shared_ptr<Fence> fence) {
  blocks_[current_].last_use = std::move(fence);
  const size_t next = (current_ + 1) % blocks_.size();
  if (blocks_[next].last_use) blocks_[next].last_use->wait();
  current_ = next;
  used_ = 0;
}

}  // namespace pumice::vk::detail
