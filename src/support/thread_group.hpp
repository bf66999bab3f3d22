#pragma once

#include <cstddef>
#include <functional>

namespace pumice {

/// Calls `task(0)` to `task(count - 1)` on up to one thread per core, the caller's included. Threads are
/// started for each call, so tasks should take a millisecond or more. Once a task throws no more are
/// started, and the exception of the lowest index is thrown when the running ones have ended.
void parallel_for(size_t count, const std::function<void(size_t)>& task);

}  // namespace pumice
