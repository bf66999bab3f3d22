#pragma once

#include <atomic>
#include <cstdint>
#include <map>
#include <memory>
#include <mutex>

namespace pumice {

/// Makes each object once and shares it. Threads make different objects in parallel, and those that want
/// the same one wait for the first. A failure is not remembered.
template <class Key, class Object>
class ObjectCache {
 public:
  /// `make()` returns an Object, which need not be movable.
  template <class Make>
  std::shared_ptr<const Object> get(const Key& key, const Make& make) {
    const std::shared_ptr<Entry> entry = find_or_add(key);
    const std::scoped_lock lock(entry->mutex);
    if (entry->object) {
      ++hits_;
    } else {
      entry->object.reset(new Object(make()));
      ++creations_;
    }
    return entry->object;
  }

  /// Drops the objects that nobody else holds.
  void trim() {
    const std::scoped_lock lock(mutex_);
    std::erase_if(entries_, [](const auto& item) {
      const std::shared_ptr<Entry>& entry = item.second;
      if (entry.use_count() > 1) return false;  // A thread is inside `get`.
      const std::scoped_lock entry_lock(entry->mutex);
      return entry->object.use_count() <= 1;
    });
  }

  [[nodiscard]] size_t size() {
    const std::scoped_lock lock(mutex_);
    return entries_.size();
  }
  [[nodiscard]] int64_t hits() const { return hits_; }
  [[nodiscard]] int64_t creations() const { return creations_; }

 private:
  struct Entry {
    std::mutex mutex;
    std::shared_ptr<const Object> object;
  };

  std::shared_ptr<Entry> find_or_add(const Key& key) {
    const std::scoped_lock lock(mutex_);
    std::shared_ptr<Entry>& entry = entries_[key];
    if (!entry) entry = std::make_shared<Entry>();
    return entry;
  }

  std::mutex mutex_;
  std::map<Key, std::shared_ptr<Entry>> entries_;
  std::atomic<int64_t> hits_ = 0;
  std::atomic<int64_t> creations_ = 0;
};

}  // namespace pumice
