#pragma once

#include <atomic>
#include <mutex>
#include <string>

namespace pumice::vk::detail {

/// Collects what the validation layer and the hazard checker find, so that none of it goes unnoticed.
class ValidationLog {
 public:
  ValidationLog() = default;
  ValidationLog(const ValidationLog&) = delete;
  ValidationLog& operator=(const ValidationLog&) = delete;
  /// Aborts the process if a message was never thrown, since nothing else could fail the test by then.
  ~ValidationLog();

  void report(std::string_view message);

  /// Throws InternalError with the messages since the last time that it did.
  void throw_if_reported() {
    if (has_pending_) throw_pending();
  }

  [[nodiscard]] int64_t total() const { return total_; }

 private:
  void throw_pending();

  std::mutex mutex_;
  std::string pending_;
  std::atomic<bool> has_pending_ = false;
  std::atomic<int64_t> total_ = 0;
};

}  // namespace pumice::vk::detail
