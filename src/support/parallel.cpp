#include "support/parallel.hpp"

#include <algorithm>
#include <atomic>
#include <exception>
#include <vector>

#include "support/bytes.hpp"
#include "support/rounding.hpp"
#include "support/thread_pool.hpp"

namespace pumice {
namespace {

/// Copying these takes far longer than waking a thread.
constexpr size_t kBytesPerThread = 768 << 10;

}  // namespace

void parallel_for(size_t count, const std::function<void(size_t)>& task, size_t most_threads) {
  std::vector<std::exception_ptr> failures(count);
  std::atomic<size_t> next = 0;
  const auto work = [&] {
    for (size_t index = next++; index < count; index = next++) {
      try {
        task(index);
      } catch (...) {
        failures[index] = std::current_exception();
        next = count;
      }
    }
  };

  const size_t threads = std::min(count, most_threads);
  if (threads > 1) {
    ThreadPool::of_process().share(work, threads - 1);
  } else {
    work();
  }

  for (const std::exception_ptr& failure : failures) {
    if (failure) std::rethrow_exception(failure);
  }
}

void for_chunks_in_parallel(size_t bytes, const std::function<void(size_t, size_t)>& copy) {
  constexpr size_t kMostThreads = 8;
  const auto copy_chunk = [&](size_t chunk) {
    const size_t first = chunk * kCopyChunkBytes;
    copy(first, std::min(kCopyChunkBytes, bytes - first));
  };
  parallel_for(units_for(bytes, kCopyChunkBytes), copy_chunk,
               std::min(bytes / kBytesPerThread, kMostThreads));
}

void copy_in_parallel(std::span<const std::byte> from, std::span<std::byte> to) {
  if (from.size() < 2 * kBytesPerThread) return copy_bytes(from, to);
  for_chunks_in_parallel(from.size(), [&](size_t first, size_t count) {
    copy_bytes(from.subspan(first, count), to.subspan(first));
  });
}

}  // namespace pumice
