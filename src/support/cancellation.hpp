#pragma once

#include <functional>
#include <future>
#include <thread>

#include "support/fail.hpp"

namespace pumice {

/// Tells whether the caller wants long work to end. It may be empty. Only the thread that started the work
/// may ask it, since Python's looks for Ctrl-C; that one also throws instead of answering.
using IsCancelled = std::function<bool()>;

inline void stop_if_cancelled(const IsCancelled& is_cancelled) {
  if (is_cancelled && is_cancelled()) fail<CancelledError>("the run was told to terminate");
}

template <class Result>
Result wait_unless_cancelled(std::future<Result>& result, const IsCancelled& is_cancelled) {
  while (result.wait_for(std::chrono::milliseconds(20)) != std::future_status::ready)
    stop_if_cancelled(is_cancelled);
  return result.get();
}

/// Work on a thread of its own. Destroying this asks the work to stop, through its token, and waits for it.
template <class Result>
class CancellableTask {
 public:
  explicit CancellableTask(std::function<Result(const std::stop_token&)> work) {
    std::packaged_task<Result(const std::stop_token&)> task(std::move(work));
    result_ = task.get_future();
    thread_ = std::jthread(std::move(task));
  }

  Result get(const IsCancelled& is_cancelled) { return wait_unless_cancelled(result_, is_cancelled); }

 private:
  std::future<Result> result_;
  std::jthread thread_;
};

}  // namespace pumice
