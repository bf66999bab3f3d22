#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <span>

namespace pumice {

/// Calls `task(0)` to `task(count - 1)` on the caller's thread and on the free threads of the process's pool.
/// Tasks may call this again, but must not wait for each other, since the caller may run them all. Once a
/// task throws no more are started, and the exception of the lowest index is thrown when the running ones
/// have ended.
void parallel_for(size_t count, const std::function<void(size_t)>& task, size_t most_threads = SIZE_MAX);

inline constexpr size_t kCopyChunkBytes = 128 << 10;
/// One core moves a fraction of what memory or a bus can, so a large copy is shared out. This calls
/// `copy(first, count)` for each chunk of the bytes, starting them in order.
void for_chunks_in_parallel(size_t bytes, const std::function<void(size_t, size_t)>& copy);
/// `to` must have room.
void copy_in_parallel(std::span<const std::byte> from, std::span<std::byte> to);

}  // namespace pumice
