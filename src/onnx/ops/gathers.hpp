// Helpers that gather and scatter operators share, for indices that come from a tensor. In those operators,
// input 0 is the data and input 1 holds the indices.
#pragma once

#include "onnx/ops/common.hpp"

namespace pumice::onnx::ops {

/// Turns an element of an indices tensor into an index along an axis of this size. A negative element counts
/// from the end of the axis.
inline Expr resolve_index(const Expr& element, const Expr& size) {
  const Expr index = to_index(element);
  return select(less(index, 0), index + size, index);
}

/// Checks that each index is in range for its axis: during lowering if the indices are known then, and
/// otherwise in each run. `size_at` takes a position in `indices`, and returns the size of the axis that the
/// index there refers to.
void require_in_range(NodeContext& node, const Tensor& indices,
                      const std::function<Expr(const Indices&)>& size_at);

/// The indices of GatherElements and ScatterElements, where each index selects one element along the axis
/// given by the node's attribute `axis`.
class ElementIndices {
 public:
  explicit ElementIndices(NodeContext& node);
  /// Given a position `at` in the indices tensor, returns the position in the data that the index there
  /// selects.
  Indices operator()(const Indices& at) const;

 private:
  Shape data_shape_;
  Tensor indices_;
  size_t axis_;
};

/// The indices of GatherND and ScatterND, where each row of the indices tensor selects a slice of the data.
class SliceIndices {
 public:
  SliceIndices(NodeContext& node, size_t batch_axes);

  /// The shape of all the selected slices together, which is that of GatherND's output and ScatterND's
  /// updates.
  [[nodiscard]] Shape shape() const {
    return joined({part(indices_.shape(), 0, indices_.rank() - 1), slice_});
  }
  [[nodiscard]] size_t slice_rank() const { return slice_.size(); }
  /// Given a position `at` in `shape()`, returns the corresponding position in the data. If `at` leaves out
  /// the trailing axes that lie within a slice, so does the result.
  Indices operator()(const Indices& at) const;

 private:
  Tensor indices_;
  size_t batch_axes_;
  Shape indexed_;
  Shape slice_;
};

}  // namespace pumice::onnx::ops
