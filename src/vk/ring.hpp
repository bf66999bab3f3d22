#pragma once

#include "vk/buffer.hpp"

namespace pumice::vk::detail {

/// A bounded supply of host-visible bytes: a few blocks, filled in turn and allocated when first reached.
class Ring {
 public:
  Ring(Context& context, Memory kind, uint32_t blocks, uint64_t block_bytes);

  [[nodiscard]] uint64_t block_bytes() const { return block_bytes_; }
  /// What is left of the current block.
  [[nodiscard]] uint64_t free_bytes() const { return block_bytes_ - used_; }
  /// At most `free_bytes()` bytes, aligned for any binding.
  BufferRange take(uint64_t size);

  /// Goes on to the next block, once the GPU is done with that. `fence` must follow every use of the
  /// current one.
  void advance(std::shared_ptr<Fence> fence);
  /// Starts over, so that light use never reaches a second block. The GPU must be done with all of them.
  void rewind() { current_ = used_ = 0; }

 private:
  struct Block {
    std::shared_ptr<BufferState> buffer;
    std::shared_ptr<Fence> last_use;
  };

  Context* context_;
  Memory kind_;
  uint64_t block_bytes_;
  std::vector<Block> blocks_;
  size_t current_ = 0;
  uint64_t used_ = 0;
};

}  // namespace pumice::vk::detail
