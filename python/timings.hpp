// Collects the times of a session's kernels, for SessionOptions.enable_profiling.
#pragma once

#include <nanobind/nanobind.h>

#include <chrono>
#include <memory>
#include <mutex>

#include "runtime/kernel_timing.hpp"

namespace pumice::python {

/// The threads that run the session add to it without the GIL. Copies share their contents.
class Timings {
 public:
  [[nodiscard]] runtime::TimingObserver observer() const;
  /// Microseconds since this was made. The kernels' starts are on the same clock.
  [[nodiscard]] double now() const { return log_->now(); }
  /// Returns the kernels so far, and collects no more.
  std::vector<runtime::KernelTiming> finish();

 private:
  struct Log {
    [[nodiscard]] double now() const;

    std::chrono::steady_clock::time_point start = std::chrono::steady_clock::now();
    std::mutex mutex;
    std::vector<runtime::KernelTiming> kernels;
    bool is_finished = false;
  };

  std::shared_ptr<Log> log_ = std::make_shared<Log>();
};

void define_timings(nanobind::module_& module);

}  // namespace pumice::python
