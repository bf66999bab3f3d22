// Per-thread values that belong to an object, where `thread_local` would make them global.
#pragma once

#include <memory>

namespace pumice {

namespace detail {

/// The part of ThreadMap that does not depend on the type.
class ThreadSlots {
 public:
  ThreadSlots();
  [[nodiscard]] void* find() const;
  void* insert(std::shared_ptr<void> value);
  [[nodiscard]] size_t size() const;

  struct Table;

 private:
  std::shared_ptr<Table> table_;
};

}  // namespace detail

/// A T for each thread that asks for one. It is destroyed when its thread ends or with the map, whichever
/// comes first. If both happen at once it may outlive the map briefly, so it must own what it uses.
template <class T>
class ThreadMap {
 public:
  ThreadMap() = default;
  ThreadMap(const ThreadMap&) = delete;
  ThreadMap& operator=(const ThreadMap&) = delete;
  ~ThreadMap() = default;

  /// The calling thread's value, or null. Takes no lock.
  [[nodiscard]] T* find() const { return static_cast<T*>(slots_.find()); }

  /// The calling thread's value, which `make()` supplies on first use. T need not be movable.
  template <class Make>
  T& get(const Make& make) {
    if (T* value = find()) return *value;
    return *static_cast<T*>(slots_.insert(std::shared_ptr<T>(new T(make()))));
  }

  /// How many threads have a value.
  [[nodiscard]] size_t size() const { return slots_.size(); }

 private:
  detail::ThreadSlots slots_;
};

}  // namespace pumice
