#include "onnx/ops/rows.hpp"

namespace pumice::onnx::ops {

Rows::Rows(Shape shape, const std::vector<size_t>& reduced_axes, bool keep_dims)
    : shape_(std::move(shape)), is_reduced_(shape_.size()), keep_dims_(keep_dims) {
  for (const size_t axis : reduced_axes) is_reduced_.at(axis) = true;
  for (size_t axis = 0; axis < shape_.size(); ++axis) {
    if (is_reduced_[axis]) extents_.push_back(shape_[axis]);
  }
}

Indices Rows::per_row(const Indices& whole, const Expr& in_reduced_axes) const {
  Indices result;
  for (size_t axis = 0; axis < shape_.size(); ++axis) {
    if (!is_reduced_[axis] || keep_dims_) result.push_back(is_reduced_[axis] ? in_reduced_axes : whole[axis]);
  }
  return result;
}

Tensor Rows::reduce(Reducer reducer, const Element& element) const {
  if (extents_.empty()) return ir::map(shape_, element);
  return ir::reduce(reducer, per_row(shape_, 1), extents_, [&](const Indices& row, const Indices& over) {
    Indices at;
    size_t reduced = 0;
    for (size_t axis = 0; axis < shape_.size(); ++axis) {
      at.push_back(is_reduced_[axis] ? over[reduced++] : row[keep_dims_ ? axis : axis - reduced]);
    }
    return element(at);
  });
}

Tensor Rows::mean(const Element& element) const {
  return map_elements(reduce(Reducer::sum, element),
                      [&](const Expr& sum) { return sum / cast(sum.type(), expr::product(extents_)); });
}

Tensor Rows::log_sum_exp_of_shifted(const Element& shifted) const {
  // An element that equals the row's maximum adds exp(0) = 1 to the sum, beside which small terms would be
  // rounded away. So the maxima are counted separately from the other terms, and log1p restores one of the
  // 1s.
  const Tensor maxima = reduce(
      Reducer::sum, [&](const Indices& at) { return cast(shifted(at).type(), equal(shifted(at), 0)); });
  const Tensor others = reduce(
      Reducer::sum, [&](const Indices& at) { return select(equal(shifted(at), 0), 0, exp(shifted(at))); });
  return ir::map(others.shape(), [&](const Indices& row) { return log1p(others(row) + (maxima(row) - 1)); });
}

Tensor Rows::log_sum_exp(const Element& element) const {
  const Tensor shift = map_elements(reduce(Reducer::max, element), [](const Expr& largest) {
    return select(equal(abs(largest), highest(largest.type())), 0, largest);
  });
  const Tensor rest =
      log_sum_exp_of_shifted([&](const Indices& at) { return element(at) - shift(row_of(at)); });
  return ir::map(rest.shape(), [&](const Indices& row) { return rest(row) + shift(row); });
}

Tensor masked_softmax(const Tensor& scores) {
  const Rows rows(scores.shape(), {scores.rank() - 1});
  const Tensor largest = rows.reduce(Reducer::max, scores);
  const Tensor powers = ir::map(scores.shape(), [&](const Indices& at) {
    const Expr shift = largest(rows.row_of(at));
    return exp(scores(at) - select(equal(shift, expr::lowest(shift.type())), 0, shift));
  });
  const Tensor totals = rows.reduce(Reducer::sum, powers);
  // A fully masked row has the total 0, and `max` avoids dividing by it. Every other row has a total of at
  // least 1, which `max` leaves unchanged.
  return ir::map(scores.shape(),
                 [&](const Indices& at) { return powers(at) / max(totals(rows.row_of(at)), 0.5); });
}

}  // namespace pumice::onnx::ops
