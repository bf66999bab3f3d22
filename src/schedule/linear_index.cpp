#include "schedule/linear_index.hpp"

#include <algorithm>

namespace pumice::schedule {

LinearIndex::LinearIndex(ir::Indices axes, int width, int64_t last_unit)
    : axes_(std::move(axes)), padded_(passes::extents_of(axes_)), width_(width) {
  if (!padded_.empty()) padded_.back() = expr::round_up(padded_.back(), last_unit);
}

Expr LinearIndex::place(const Expr& vector, int component, Point& point) const {
  const Expr position = (vector * width_) + component;
  const ir::Indices indices = ir::unflatten(position, padded_);
  for (size_t i = 0; i < axes_.size(); ++i) point.insert_or_assign(axes_[i], indices[i]);
  const Expr is_inside = expr::less(position, elements());
  return axes_.empty() ? is_inside : is_inside && expr::less(indices.back(), axes_.back()[0]);
}

LinearIndex index_over(const Kernel& kernel, ir::Indices axes, int width) {
  if (std::ranges::count(axes, kernel.vector_axis) == 0) return LinearIndex(std::move(axes));
  std::ranges::stable_partition(axes, [&](const Expr& axis) { return axis != kernel.vector_axis; });
  return LinearIndex(std::move(axes), width, width);
}

expr::Rewriter at_point(Point point) {
  return expr::Rewriter([point = std::move(point)](const Expr& node, expr::Rewriter&) -> std::optional<Expr> {
    if (node.is_dimension()) return node;
    const auto found = point.find(node);
    return found != point.end() ? std::optional(found->second) : std::nullopt;
  });
}

bool can_store_into_padding(const Kernel& kernel, const passes::StorageMap& storage, int width) {
  const auto innermost = storage.of(kernel.output).innermost;
  return innermost && kernel.output_index[*innermost] == kernel.vector_axis &&
         (storage.stored_shape(kernel.output).back() % width).as_int() == 0;
}

}  // namespace pumice::schedule
