// Evaluates one expression at every point of a nest of loops, a block of points at a time.
#pragma once

#include <unordered_map>

#include "ir/tensor.hpp"

namespace pumice::eval {

/// The values of the symbols and tensors that an expression refers to.
struct Bindings {
  std::span<const int64_t> symbols;
  std::unordered_map<ir::Tensor, Value> tensors;
  /// Polled to find out whether the run has been cancelled. May be null.
  const std::function<bool()>* is_cancelled = nullptr;
};

/// Reads tensors that are all of the kind `ir::Constant`.
Bindings bindings_of_constants(std::span<const ir::Tensor> constants);
void stop_if_cancelled(const Bindings& bindings);

struct Loop {
  /// The number of the expression's axis that this loop iterates over.
  int axis;
  int64_t extent;
};

/// A loop nest, outermost loop first. The position of a point (one iteration) is its row-major index in the
/// nest.
using Loops = std::vector<Loop>;

/// Loops over the axes `first`, `first` + 1 and so on.
Loops loops_over(std::span<const int64_t> extents, size_t first = 0);
Loops operator+(Loops outer, const Loops& inner);
int64_t point_count(const Loops& loops);

/// The default number of points in a block: small enough that the operands of an operation stay in the L1
/// cache.
inline constexpr int64_t kBlockSize = 1024;

/// A callback that receives one block of results: the values at consecutive positions, beginning at `start`.
using BlockConsumer = std::function<void(int64_t start, std::span<const expr::Scalar> values)>;

/// Evaluates `body` at every point of `loops`, and passes each value to `consume` exactly once, in blocks
/// whose order is unspecified. A block has at most `block_size` points, and never splits an inner loop that
/// fits into a block together with the loops inside it.
void sweep(const expr::Expr& body, const Loops& loops, const Bindings& bindings, const BlockConsumer& consume,
           int64_t block_size = kBlockSize);

struct SweptBody {
  expr::Expr body;
  BlockConsumer consume;
};

/// The same for several expressions. What they have in common is evaluated once.
void sweep(std::span<const SweptBody> bodies, const Loops& loops, const Bindings& bindings,
           int64_t block_size = kBlockSize);

}  // namespace pumice::eval
