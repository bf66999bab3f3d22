#pragma once

#include <memory>
#include <mutex>
#include <vector>

namespace pumice::vk::detail {

/// Lends objects that are costly to make, and keeps a bounded number of those that come back. It must
/// outlive every loan.
template <class T>
class Recycler {
 public:
  explicit Recycler(size_t max_idle) : max_idle_(max_idle) { idle_.reserve(max_idle); }

  /// An idle object after its `reset()`, or a new one made from `arguments`.
  template <class... Arguments>
  std::shared_ptr<T> lend(Arguments&... arguments) {
    std::unique_ptr<T> object = take_idle();
    if (object) {
      object->reset();
    } else {
      object = std::make_unique<T>(arguments...);
    }
    return {object.release(), [this](T* returned) { keep(std::unique_ptr<T>(returned)); }};
  }

  void trim() {
    const std::scoped_lock lock(mutex_);
    idle_.clear();
  }

 private:
  std::unique_ptr<T> take_idle() {
    const std::scoped_lock lock(mutex_);
    if (idle_.empty()) return nullptr;
    std::unique_ptr<T> object = std::move(idle_.back());
    idle_.pop_back();
    return object;
  }

  void keep(std::unique_ptr<T> object) {
    const std::scoped_lock lock(mutex_);
    if (idle_.size() < max_idle_) idle_.push_back(std::move(object));
  }

  size_t max_idle_;
  std::mutex mutex_;
  std::vector<std::unique_ptr<T>> idle_;
};

}  // namespace pumice::vk::detail
