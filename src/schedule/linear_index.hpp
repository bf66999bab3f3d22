// Relates a kernel's axes to the flat counters that a shader really loops over.
#pragma once

#include "passes/storage.hpp"

namespace pumice::schedule {

using ir::Expr;
using ir::Tensor;
using passes::Kernel;

/// Gives a value to each of some axes and variables.
using Point = std::unordered_map<Expr, Expr>;

/// Flattens several axes into one row-major index, which counts vectors of `width` elements.
class LinearIndex {
 public:
  /// The last axis is padded to a multiple of `last_unit`. If that is the width, no vector straddles the
  /// axis's end.
  explicit LinearIndex(ir::Indices axes, int width = 1, int64_t last_unit = 1);

  [[nodiscard]] int width() const { return width_; }
  /// The number of elements, with the padding.
  [[nodiscard]] Expr elements() const { return expr::product(padded_); }
  [[nodiscard]] Expr vectors() const { return expr::ceil_div(elements(), width_); }
  /// The flat index as an expression of the axes.
  [[nodiscard]] Expr position() const { return ir::flatten(axes_, padded_); }

  /// Adds to `point` the value that each axis has at this component of this vector. Returns the condition
  /// under which that is a real element, not padding or beyond the end.
  Expr place(const Expr& vector, int component, Point& point) const;

 private:
  ir::Indices axes_;
  ir::Shape padded_;
  int width_;
};

/// Flattens some of a kernel's axes. If its vector axis is among them, that axis goes last and is
/// counted in vectors of `width`; otherwise the elements are counted singly.
LinearIndex index_over(const Kernel& kernel, ir::Indices axes, int width);

/// A rewriter that replaces the axes and variables in `point` by their values.
expr::Rewriter at_point(Point point);

/// Whether the output is padded along the kernel's vector axis, far enough that the last vector of `width`
/// elements may be stored whole.
bool can_store_into_padding(const Kernel& kernel, const passes::StorageMap& storage, int width);

}  // namespace pumice::schedule
