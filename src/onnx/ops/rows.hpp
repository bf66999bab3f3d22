// Reducing a tensor over some of its axes.
#pragma once

#include "onnx/ops/common.hpp"

namespace pumice::onnx::ops {

/// Divides a shape into rows: a row is all the elements that differ only in the reduced axes.
class Rows {
 public:
  using Element = std::function<Expr(const Indices& at)>;

  /// With `keep_dims`, a tensor of one value a row has the reduced axes with size 1; else it lacks them.
  Rows(Shape shape, const std::vector<size_t>& reduced_axes, bool keep_dims = true);

  /// One value a row. `element` gets indices into the whole shape.
  [[nodiscard]] Tensor reduce(Reducer reducer, const Element& element) const;
  [[nodiscard]] Tensor mean(const Element& element) const;
  /// log(sum(exp(element))), for elements from which their row's maximum has been subtracted. A result near
  /// zero keeps its digits.
  [[nodiscard]] Tensor log_sum_exp_of_shifted(const Element& shifted) const;
  /// The same for any floats of 32 bits or more.
  [[nodiscard]] Tensor log_sum_exp(const Element& element) const;
  /// The indices, in such a tensor, of the row that holds the element at `at`.
  [[nodiscard]] Indices row_of(const Indices& at) const { return per_row(at, 0); }

 private:
  [[nodiscard]] Indices per_row(const Indices& whole, const Expr& in_reduced_axes) const;

  Shape shape_;
  std::vector<bool> is_reduced_;
  bool keep_dims_;
  Shape extents_;
};

/// Along the last axis. Unlike in ONNX's Softmax, a row is 0 where every score is minus infinity.
Tensor masked_softmax(const Tensor& scores);

}  // namespace pumice::onnx::ops
