#include "codegen/lanes.hpp"

namespace pumice::codegen {

Counter::Counter(ir::Indices axes, int lanes, int64_t last_unit)
    : axes_(std::move(axes)), padded_(passes::extents_of(axes_)), lanes_(lanes) {
  if (!padded_.empty()) padded_.back() = expr::round_up(padded_.back(), last_unit);
}

Expr Counter::place(const Expr& vector, int lane, Point& point) const {
  const Expr position = (vector * lanes_) + lane;
  const ir::Indices indices = ir::unflatten(position, padded_);
  for (size_t i = 0; i < axes_.size(); ++i) point.insert_or_assign(axes_[i], indices[i]);
  const Expr is_inside = expr::less(position, elements());
  return axes_.empty() ? is_inside : is_inside && expr::less(indices.back(), axes_.back()[0]);
}

expr::Rewriter at_point(Point point) {
  return expr::Rewriter([point = std::move(point)](const Expr& node, expr::Rewriter&) -> std::optional<Expr> {
    if (node.is_dimension()) return node;
    const auto found = point.find(node);
    return found != point.end() ? std::optional(found->second) : std::nullopt;
  });
}

bool spare_lanes_are_padding(const passes::Kernel& kernel, const passes::StorageMap& storage, int lanes) {
  const auto innermost = storage.of(kernel.output).innermost;
  return innermost && kernel.output_index[*innermost] == kernel.vector_axis &&
         (storage.stored_shape(kernel.output).back() % lanes).as_int() == 0;
}

}  // namespace pumice::codegen
