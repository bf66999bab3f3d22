// Counts what one run does, and times the host's part of it for `pumice profile`.
#pragma once

#include <chrono>

#include "onnx/model.hpp"
#include "runtime/kernel_timing.hpp"

namespace pumice::runtime {

/// docs/sessions.md says what each of these counts.
struct RunCounts {
  int64_t dispatches = 0;
  int64_t host_ops = 0;
  int64_t transferred_bytes = 0;
  int64_t segments = 0;
  int64_t waits = 0;
};

class RunLog {
 public:
  /// `observer` may be null or empty, and must outlive this object.
  explicit RunLog(const HostObserver* observer)
      : observer_(observer != nullptr && *observer ? observer : nullptr) {}

  struct Start {
    std::chrono::steady_clock::time_point time;
    double reported_before;
  };

  [[nodiscard]] Start start() const {
    return observer_ != nullptr ? Start{std::chrono::steady_clock::now(), reported_} : Start{};
  }

  /// Reports the time since `start`, less what has been reported meanwhile.
  void report(HostTiming::Kind kind, const Start& start, int64_t bytes = 0) {
    if (observer_ == nullptr) return;
    const std::chrono::duration<double, std::micro> elapsed = std::chrono::steady_clock::now() - start.time;
    const double own = elapsed.count() - (reported_ - start.reported_before);
    reported_ += own;
    (*observer_)({kind, node != nullptr ? label(*node) : "", own, bytes});
  }

  RunCounts counts;
  /// The node that the work is for, or null once only the model's outputs are left.
  const onnx::Node* node = nullptr;

 private:
  const HostObserver* observer_;
  /// In microseconds.
  double reported_ = 0;
};

}  // namespace pumice::runtime
