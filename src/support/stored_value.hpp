// A constant of a model. A large one may stay in its file until its elements are needed.
#pragma once

#include <pumice/value.hpp>

#include "support/snapshot.hpp"

namespace pumice {

struct FloatRange {
  /// An absolute value.
  double largest_finite = 0;
  bool has_non_finite = false;
};

/// An immutable tensor. It is cheap to copy, and any number of threads may use it. Whatever needs the
/// elements of a streamed one throws ModelError if the file has changed.
class StoredValue {
 public:
  StoredValue(Value in_memory);
  /// A tensor of numbers. Throws ArgumentError if the size is wrong.
  StoredValue(ElementType type, std::vector<int64_t> shape, Snapshot bytes);

  [[nodiscard]] ElementType type() const;
  [[nodiscard]] const std::vector<int64_t>& shape() const;
  [[nodiscard]] int64_t size() const;
  /// Empty for strings.
  [[nodiscard]] const Snapshot& bytes() const;

  /// While the result or a copy of it lives, further calls share its memory.
  [[nodiscard]] Value read() const;

  // These two go through the elements once, and remember the result.
  [[nodiscard]] Digest digest() const;
  /// For floats of 16 bits or more.
  [[nodiscard]] FloatRange range() const;

 private:
  struct State;
  std::shared_ptr<State> state_;
};

}  // namespace pumice
