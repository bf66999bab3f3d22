// Reducing a tensor over some of its axes.
#pragma once

#include "onnx/ops/common.hpp"

namespace pumice::onnx::ops {

/// Divides a shape into rows: a row is all the elements that differ only in the reduced axes.
class Rows {
 public:
  using Element = std::function<Expr(const Indices& at)>;

  /// A reduction gives a tensor with one value for each row. With `keep_dims`, that tensor keeps the reduced
  /// axes, with size 1; otherwise it lacks them.
  Rows(Shape shape, const std::vector<size_t>& reduced_axes, bool keep_dims = true);

  /// Reduces each row to one value. `element` gives the value to reduce, and takes indices into the full
  /// shape.
  [[nodiscard]] Tensor reduce(Reducer reducer, const Element& element) const;
  [[nodiscard]] Tensor mean(const Element& element) const;
  /// log(sum(exp(x))) of each row, for elements from which the row's maximum has already been subtracted. A
  /// result near zero keeps its full relative precision.
  [[nodiscard]] Tensor log_sum_exp_of_shifted(const Element& shifted) const;
  /// log(sum(exp(x))) of each row, without overflow. The elements must be floats of 32 bits or more.
  [[nodiscard]] Tensor log_sum_exp(const Element& element) const;
  /// Given an element's indices `at` in the full shape, returns the indices of its row in the result of a
  /// reduction.
  [[nodiscard]] Indices row_of(const Indices& at) const { return per_row(at, 0); }

 private:
  [[nodiscard]] Indices per_row(const Indices& whole, const Expr& in_reduced_axes) const;

  Shape shape_;
  std::vector<bool> is_reduced_;
  bool keep_dims_;
  Shape extents_;
};

/// Softmax along the last axis. A row in which every score is minus infinity (fully masked) gives zeros,
/// where ONNX's Softmax would give NaN.
Tensor masked_softmax(const Tensor& scores);

}  // namespace pumice::onnx::ops
