// What the functions of the C API share: no exception leaves one, and no null pointer is followed.
#pragma once

#include <pumice/pumice.h>

#include <pumice/value.hpp>

#include <functional>

#include "support/fail.hpp"

/// `contents` points into the other members, so it is never copied or moved.
struct pumice_value {  // NOLINT(readability-identifier-naming): C's name
  explicit pumice_value(pumice::Value held);
  pumice_value(const pumice_value&) = delete;
  pumice_value& operator=(const pumice_value&) = delete;
  ~pumice_value() = default;

  pumice::Value value;
  std::vector<const char*> strings;
  std::vector<size_t> string_lengths;
  std::vector<std::unique_ptr<pumice_value>> parts;
  std::vector<const pumice_value*> part_pointers;
  pumice_contents contents{};
};

namespace pumice::c_api {

/// Turns an exception into a status and the thread's last error.
pumice_status run_guarded(const std::function<void()>& action) noexcept;

/// By reference, since a copy could run out of memory outside the guard.
template <class Action>
pumice_status guarded(const Action& action) noexcept {
  return run_guarded(std::cref(action));
}

template <class T>
T* required(T* pointer, std::string_view name) {
  if (pointer == nullptr) fail<ArgumentError>("the argument `{}` is null, or holds a null", name);
  return pointer;
}

/// An empty array may be null.
template <class T>
std::span<T> array_of(T* first, size_t count, std::string_view name) {
  return {count == 0 ? first : required(first, name), count};
}

}  // namespace pumice::c_api
