#include "schedule/matmul_indexing.hpp"

#include <algorithm>
#include <bit>

#include "schedule/split_operand.hpp"

namespace pumice::schedule {

using passes::count_of;

MatmulIndexing::MatmulIndexing(const Kernel& kernel, const target::MatrixUnit& unit, int store_width)
    : axes_(as_matmul(kernel).value()),
      k_axes_(kernel.inner),
      unit_(unit),
      fragments_per_store_(store_width / 4) {}

MatmulSize MatmulIndexing::size() const {
  return {count_of(axes_.batch), count_of(axes_.m), count_of(axes_.n), k_index(1).elements()};
}

LinearIndex MatmulIndexing::k_index(int width) const {
  const auto longest =
      static_cast<uint64_t>(std::min<int64_t>(k_axes_.back()[0].bounds().high, unit_.format.vector_width()));
  return LinearIndex(k_axes_, width, static_cast<int64_t>(std::bit_ceil(longest)));
}

Expr MatmulIndexing::element_at(const MatmulOperand& operand, const ir::Indices& at, int width,
                                int component) const {
  const bool along_k = operand.is_k_major;
  Point point;
  LinearIndex(axes_.batch).place(at[0], 0, point);
  LinearIndex(operand.own_axes, along_k ? 1 : width).place(at[1], along_k ? 0 : component, point);
  const Expr is_valid = k_index(along_k ? width : 1).place(at[2], along_k ? component : 0, point);
  const Expr element = at_point(std::move(point))(operand.element);
  return operand.may_skip_k_check ? element : expr::select(is_valid, element, 0);
}

Tensor MatmulIndexing::packed_as_matrix(const MatmulOperand& operand, ElementType type) const {
  ir::Shape shape{size().batches, count_of(operand.own_axes), size().k};
  if (!operand.is_k_major) std::swap(shape[1], shape[2]);
  shape[2] = expr::round_up(shape[2], unit_.format.vector_width());
  return ir::map(shape, [&](ir::Indices at) {
    if (!operand.is_k_major) std::swap(at[1], at[2]);
    return expr::cast(type, element_at(operand, at, 1, 0));
  });
}

Tensor MatmulIndexing::packed_as_blocks(const MatmulOperand& b) const {
  const auto [m, n, k] = unit_.shape;
  const ir::Shape shape{size().batches, expr::ceil_div(size().n, n), expr::ceil_div(size().k, k) + 1, n, k};
  return ir::map(shape, [&](const ir::Indices& at) {
    const Expr column = (at[1] * unit_.shape.n) + at[3];
    const Expr element = element_at(b, {at[0], column, (at[2] * unit_.shape.k) + at[4]}, 1, 0);
    return expr::cast(unit_.format.operand, expr::select(expr::less(column, size().n), element, 0));
  });
}

Expr MatmulIndexing::packed_element(const MatmulOperand& operand, ir::Indices at) const {
  const Tensor& packed = operand.packed.value();
  if (operand.is_in_blocks) {
    const auto [m, n, k] = unit_.shape;
    return packed({at[0], at[1] / n, expr::min(at[2] / k, packed.shape()[2] - 1), at[1] % n, at[2] % k});
  }
  const size_t k_axis = operand.is_k_major ? 2 : 1;
  if (!operand.is_k_major) std::swap(at[1], at[2]);
  return expr::select(expr::less(at[k_axis], packed.shape()[k_axis]), packed(at), 0);
}

Expr MatmulIndexing::weight_at(const MatmulOperand& b, const ir::Indices& at) const {
  const auto element_of = [&](const Tensor& packed) {
    MatmulOperand part = b;
    part.packed = packed;
    return unit_.layout ? packed_fragment_element(packed, at) : packed_element(part, at);
  };
  const Expr element = element_of(b.packed.value());
  return b.low ? joined_weight(element, element_of(b.low->packed), b.low->columns.scales({at[0], at[1]}))
               : element;
}

// The inverse of `element_in_block`.
Expr MatmulIndexing::packed_fragment_element(const Tensor& packed, const ir::Indices& at) const {
  const Expr group = at[1] / 4;
  const Expr n = (group / fragments_per_store_ % 4 * 4) + (at[1] % 4);
  const Expr k_block = at[2] / unit_.fragment().k;
  ir::Indices place{at[0], group / fragments_per_store_ / 4, group % fragments_per_store_, k_block};
  for (const auto& [extent, n_stride, k_stride] : unit_.layout.value().packed_b)
    place.push_back((n_stride != 0 ? n / n_stride : at[2] / k_stride) % extent);
  return expr::select(expr::less(k_block, k_fragments() / 2), packed(place), 0);
}

Expr MatmulIndexing::n_fragments() const {
  return expr::ceil_div(size().n, unit_.shape.n * fragments_per_store_) * fragments_per_store_;
}

Expr MatmulIndexing::k_fragments() const { return expr::ceil_div(size().k, unit_.fragment().k) * 2; }

ir::Shape MatmulIndexing::digit_extents() const {
  ir::Shape extents;
  for (const auto& digit : unit_.layout.value().packed_b) extents.emplace_back(digit.extent);
  return extents;
}

Expr MatmulIndexing::element_in_block(const MatmulOperand& b, const Expr& batch, const Expr& n_fragment,
                                      const Expr& k_block, const ir::Indices& digits, int run) const {
  Expr n = 0;
  Expr k = 0;
  for (size_t i = 0; i < digits.size(); ++i) {
    n = n + (digits[i] * unit_.layout.value().packed_b[i].n_stride);
    k = k + (digits[i] * unit_.layout.value().packed_b[i].k_stride);
  }
  const int width = unit_.format.vector_width();
  k = (k_block / run * run * unit_.fragment().k) + (((k / width * run) + (k_block % run)) * width) +
      (k % width);
  // A lane ends up with four consecutive values of `n` in each fragment. If a store writes eight columns, the
  // groups of four are dealt out to two fragments in turn, so that the lane's eight columns are consecutive
  // too.
  const int count = fragments_per_store_;
  const Expr group = ((((n_fragment / count) * 4) + (n / 4)) * count) + (n_fragment % count);
  const Expr column = (group * 4) + (n % 4);
  // Whatever lies beyond the last column could overflow float16 when it is packed, and raise a false alarm.
  return expr::select(expr::less(column, size().n), element_at(b, {batch, column, k}, 1, 0), 0);
}

Expr MatmulIndexing::fragment_element(const MatmulOperand& b, const ir::Indices& at, int component,
                                      int run) const {
  const Expr position =
      ((((at[2] % 2) * unit_.worker_size) + at[3]) * unit_.format.vector_width()) + component;
  return element_in_block(b, at[0], at[1], at[2] / 2, ir::unflatten(position, digit_extents()), run);
}

// Each digit is an axis of the packed tensor, so the host needs no division to find an element's source.
Tensor MatmulIndexing::packed_as_fragments(const MatmulOperand& b) const {
  const ir::Shape blocks{size().batches, n_fragments() / fragments_per_store_, fragments_per_store_,
                         k_fragments() / 2};
  return ir::map(ir::joined({blocks, digit_extents()}), [&](const ir::Indices& at) {
    const ir::Indices digits(at.begin() + std::ssize(blocks), at.end());
    return expr::cast(unit_.format.operand,
                      element_in_block(b, at[0], (at[1] * fragments_per_store_) + at[2], at[3], digits, 1));
  });
}

}  // namespace pumice::schedule
