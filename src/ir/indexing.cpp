// Row-major index arithmetic. The functions are declared in tensor.hpp and graph.hpp.
#include <algorithm>

#include "expr/walk.hpp"
#include "ir/graph.hpp"

namespace pumice::ir {
namespace {

/// Finds the shortest run of axes of `from`, starting at `from_start`, and of `to`, starting at `to_start`,
/// that hold the same number of elements. Returns the position just past each of the two runs.
std::pair<size_t, size_t> next_group(const Shape& from, size_t from_start, const Shape& to, size_t to_start) {
  Expr from_size = 1;
  for (size_t from_end = from_start + 1; from_end < from.size(); ++from_end) {
    from_size = from_size * from[from_end - 1];
    Expr to_size = 1;
    for (size_t to_end = to_start; to_end < to.size(); to_size = to_size * to[to_end++]) {
      if (from_size == to_size) return {from_end, to_end};
    }
  }
  return {from.size(), to.size()};
}

std::vector<Expr> part(const std::vector<Expr>& items, size_t start, size_t end) {
  const auto some = std::span(items).subspan(start, end - start);
  return {some.begin(), some.end()};
}

}  // namespace

Indices axes_of(const Shape& extents, size_t first) {
  Indices axes;
  for (const Expr& extent : extents)
    axes.push_back(expr::axis(static_cast<int>(first + axes.size()), extent));
  return axes;
}

std::vector<int64_t> example_shape(const Shape& shape) {
  std::vector<int64_t> sizes;
  for (const Expr& size : shape) sizes.push_back(expr::example_value(size));
  return sizes;
}

Expr flatten(const Indices& indices, const Shape& shape) {
  Expr position = 0;
  for (size_t i = 0; i < shape.size(); ++i) position = (position * shape[i]) + indices[i];
  return position;
}

Indices unflatten(const Expr& position, const Shape& shape) {
  Indices indices(shape.size(), 0);
  size_t outermost = 0;
  while (outermost < shape.size() && shape[outermost].as_int() == 1) ++outermost;
  Expr stride = 1;
  for (size_t i = shape.size(); i-- > outermost;) {
    indices[i] = i == outermost ? position / stride : (position / stride) % shape[i];
    stride = stride * shape[i];
  }
  return indices;
}

// The axes of the two shapes are matched in groups with equal element counts, and each group is converted on
// its own. An axis that the reshape leaves alone then needs no division, even if its size is an expression
// too complex for the simplifier to cancel.
Indices reshape_indices(const Indices& indices, const Shape& from, const Shape& to) {
  Indices result;
  size_t from_start = 0;
  while (result.size() < to.size()) {
    const auto [from_end, to_end] = next_group(from, from_start, to, result.size());
    const Expr position = flatten(part(indices, from_start, from_end), part(from, from_start, from_end));
    for (const Expr& index : unflatten(position, part(to, result.size(), to_end))) result.push_back(index);
    from_start = from_end;
  }
  return result;
}

Shape index_ranges(const Tensor& tensor) {
  Shape ranges = tensor.shape();
  if (const auto* reduce = tensor.as<Reduce>()) ranges.push_back(expr::product(reduce->extents));
  if (const auto* contract = tensor.as<Contract>()) ranges.push_back(expr::product(contract->extents));
  const auto* reshape = tensor.as<Reshape>();
  if (reshape == nullptr) return ranges;
  for (size_t from = 0, to = 0; to < reshape->source.rank();) {
    const auto [from_end, to_end] = next_group(tensor.shape(), from, reshape->source.shape(), to);
    ranges.push_back(expr::product(part(tensor.shape(), from, from_end)));
    from = from_end;
    to = to_end;
  }
  return ranges;
}

Indices joined(std::initializer_list<Indices> lists) {
  Indices all;
  for (const Indices& list : lists) all.insert(all.end(), list.begin(), list.end());
  return all;
}

Shape shape_spanned_by(const Expr& value, Shape shape) {
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    if ((value.axes() >> axis & 1U) == 0) shape[axis] = 1;
  }
  return shape;
}

bool uses_step(const Expr& value) { return uses_step({&value, 1}); }

bool uses_step(std::span<const Expr> values) {
  return std::ranges::any_of(expr::nodes_of(values), [](const Expr& node) {
    return node.op() == expr::Op::symbol && node.payload().integer == kStep;
  });
}

}  // namespace pumice::ir
