// The KV cache of a layer with a sliding window, which has a fixed capacity and evicts old tokens.
#pragma once

#include "onnx/ops/common.hpp"

namespace pumice::onnx::ops {

/// Gives a position in the text for each sequence of a batch. The position may be loaded from data.
using PositionOfSequence = std::function<Expr(const Expr& sequence)>;

/// A KV cache after one run. Both tensors are [batch, head, row, feature].
struct CacheRows {
  /// The operator's output, which is the next run's past.
  Tensor present;
  /// Consecutive tokens of each sequence, among them all that this run's queries may attend to.
  Tensor attended;
  /// The position of the token in row 0 of `attended`.
  PositionOfSequence first_attended;
};

/// Adds the keys or values `added` to `past`, at the positions from `start` to just before `end`.
///
/// The layout is ONNX Runtime's: the newest tokens lie in order from row 0. When the cache overflows, the
/// oldest are dropped until `window` tokens remain. The rows in use therefore follow from `end` alone.
///
/// The length of `past` is the capacity. If `past` is empty, `start` must be 0 and the capacity is `window`.
CacheRows updated_window_cache(NodeContext& node, const Tensor& past, const Tensor& added, int64_t window,
                               const PositionOfSequence& start, const PositionOfSequence& end);

}  // namespace pumice::onnx::ops
