// Inputs for benchmarks, and the check of their results.
#pragma once

#include <algorithm>
#include <cmath>
#include <random>

#include "support/element_type.hpp"

namespace pumice::bench {

/// float32 is random, and int64 is 1, which is a valid token, mask and type.
inline Value made_up(ElementType type, const std::vector<int64_t>& shape) {
  std::mt19937 random(element_count(shape));
  std::vector<float> reals(element_count(shape));
  std::ranges::generate(reals, [&] { return std::normal_distribution<float>()(random); });
  return is_float(type) ? Value(shape, reals) : Value(shape, std::vector<int64_t>(reals.size(), 1));
}

inline double relative_difference(const Value& actual, const Value& expected) {
  double error = 0;
  double size = 0;
  for (int64_t i = 0; i < expected.size(); ++i) {
    error += std::pow(element_as_double(actual, i) - element_as_double(expected, i), 2);
    size += std::pow(element_as_double(expected, i), 2);
  }
  return std::sqrt(error / size);
}

}  // namespace pumice::bench
