// Finds the range of sizes in each line of a constant matrix, in one pass over its elements.
#pragma once

#include "ir/tensor.hpp"

namespace pumice::eval {

/// Absolute values, as float32, with one entry for each line.
struct Magnitudes {
  /// NaN if the line has one.
  std::vector<float> largest;
  /// Zeros and subnormals do not count. Infinity if the line has nothing else.
  std::vector<float> smallest;
};

/// `matrix` is a Map of fixed shape that loads only from `ir::Constant` tensors. Its first `line_rank` axes
/// number the lines. If `lines_are_adjacent`, the elements are visited across the lines, and otherwise along
/// them, which changes only the speed.
Magnitudes magnitudes_of(const ir::Tensor& matrix, size_t line_rank, bool lines_are_adjacent);

}  // namespace pumice::eval
