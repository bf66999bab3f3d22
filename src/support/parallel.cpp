#include "support/parallel.hpp"

#include <algorithm>
#include <atomic>
#include <exception>
#include <vector>

#include "support/bytes.hpp"
#include "support/thread_pool.hpp"

namespace pumice {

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

void copy_in_parallel(std::span<const std::byte> from, std::span<std::byte> to) {
  constexpr size_t kPieceBytes = 128 << 10;
  constexpr size_t kBytesPerThread = 768 << 10;  // Copying these takes far longer than waking a thread.
  constexpr size_t kMostThreads = 8;
  const size_t threads = std::min(from.size() / kBytesPerThread, kMostThreads);
  if (threads <= 1) return copy_bytes(from, to);
  const auto copy_piece = [&](size_t piece) {
    const size_t start = piece * kPieceBytes;
    copy_bytes(from.subspan(start, std::min(kPieceBytes, from.size() - start)), to.subspan(start));
  };
  parallel_for((from.size() + kPieceBytes - 1) / kPieceBytes, copy_piece, threads);
}

}  // namespace pumice
