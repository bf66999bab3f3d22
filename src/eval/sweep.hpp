// Evaluates one expression at every point of a nest of loops, a block of points at a time.
#pragma once

#include <unordered_map>

#include "ir/tensor.hpp"

namespace pumice::eval {

/// What the leaves of an expression stand for.
struct Bindings {
  std::span<const int64_t> symbols;
  std::unordered_map<ir::Tensor, Value> tensors;
  /// May be null.
  const std::function<bool()>* is_cancelled = nullptr;
};

void stop_if_cancelled(const Bindings& bindings);

struct Loop {
  /// The number of the axis that it runs through.
  int axis;
  int64_t extent;
};

/// Outermost first. A point's position is its row-major position in this order.
using Loops = std::vector<Loop>;

/// Loops over the axes `first`, `first` + 1 and so on.
Loops loops_over(std::span<const int64_t> extents, size_t first = 0);
Loops operator+(Loops outer, const Loops& inner);
int64_t point_count(const Loops& loops);

/// Small enough that the operands of an operation stay in the first-level cache.
inline constexpr int64_t kBlockSize = 1024;

/// Gets the values at consecutive positions, from `start` on.
using BlockConsumer = std::function<void(int64_t start, std::span<const expr::Scalar> values)>;

/// Hands every point to `consume` once, in no promised order. A block holds whole runs of as many inner
/// loops as fit in `block_size` points.
void sweep(const expr::Expr& body, const Loops& loops, const Bindings& bindings, const BlockConsumer& consume,
           int64_t block_size = kBlockSize);

}  // namespace pumice::eval
