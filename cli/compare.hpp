// Measures tensors, and holds one against the one that was expected.
#pragma once

#include <pumice/value.hpp>

#include <limits>
#include <string>

namespace pumice::cli {

struct Summary {
  /// Of the finite elements; `smallest > largest` if there is none.
  double smallest = std::numeric_limits<double>::infinity();
  double largest = -std::numeric_limits<double>::infinity();
  int64_t not_finite = 0;
};

/// Empty for all but a tensor of numbers.
Summary summarize(const Value& value);
/// Its type, and its shape or length.
std::string describe_form(const Value& value);

struct Tolerance {
  /// A part of the expected tensor's range, which is taken to include zero.
  double relative = 0;
  double absolute = 0;
  /// Whether NaN is right where NaN is expected.
  bool allows_nan = false;
};

struct Comparison {
  /// The largest difference between finite elements.
  double error = 0;
  double allowed = 0;
  /// Empty if the tensors agree.
  std::string fault;
};

/// Integers, booleans, strings and infinities must be equal, and by default a NaN on either side fails.
/// Sequences and maps are compared part by part.
Comparison compare(const Value& actual, const Value& expected, Tolerance tolerance);

}  // namespace pumice::cli
