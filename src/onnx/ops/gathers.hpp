// Indices that are data, as gathers and scatters share them. Input 0 of the node is the data, and input 1 the
// indices.
#pragma once

#include "onnx/ops/common.hpp"

namespace pumice::onnx::ops {

/// An index that may count from the end.
inline Expr resolve_index(const Expr& element, const Expr& size) {
  const Expr index = to_index(element);
  return select(less(index, 0), index + size, index);
}

/// Holds each index to the size of its axis: at once if the indices are known, or else in each run.
/// `size_at` gets a position in `indices`.
void require_in_range(NodeContext& node, const Tensor& indices,
                      const std::function<Expr(const Indices&)>& size_at);

/// Each index names an element along the node's axis.
class ElementIndices {
 public:
  explicit ElementIndices(NodeContext& node);
  /// The place in the data that the index at `at` names.
  Indices operator()(const Indices& at) const;

 private:
  Shape data_shape_;
  Tensor indices_;
  size_t axis_;
};

/// Each row of indices names a slice.
class SliceIndices {
 public:
  SliceIndices(NodeContext& node, size_t batch_axes);

  /// That of all the slices together.
  [[nodiscard]] Shape shape() const {
    return joined({part(indices_.shape(), 0, indices_.rank() - 1), slice_});
  }
  [[nodiscard]] size_t slice_rank() const { return slice_.size(); }
  /// The place in the data of the element at `at` of that shape. It may end before the axes of the slice.
  Indices operator()(const Indices& at) const;

 private:
  Tensor indices_;
  size_t batch_axes_;
  Shape indexed_;
  Shape slice_;
};

}  // namespace pumice::onnx::ops
