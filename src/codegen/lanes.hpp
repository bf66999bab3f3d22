// Maps a kernel's axes onto a shader's own counters, one lane of a vector at a time.
#pragma once

#include "codegen/block.hpp"
#include "expr/walk.hpp"

namespace pumice::codegen {

/// A value for each of some axes and variables.
using Point = std::unordered_map<Expr, Expr>;

/// Several axes, counted through as one in vectors of `lanes` elements.
class Counter {
 public:
  /// The last axis is padded to a multiple of `last_unit`, so that no vector straddles its end.
  explicit Counter(ir::Indices axes, int lanes = 1, int64_t last_unit = 1);

  [[nodiscard]] int lanes() const { return lanes_; }
  /// Padding included.
  [[nodiscard]] Expr elements() const { return expr::product(padded_); }
  [[nodiscard]] Expr vectors() const { return expr::ceil_div(elements(), lanes_); }
  /// Where the point that the axes name lies among the elements.
  [[nodiscard]] Expr position() const { return ir::flatten(axes_, padded_); }

  /// Notes in `point` the value that each axis has at this lane of this vector, and returns whether that
  /// is an element rather than padding.
  Expr place(const Expr& vector, int lane, Point& point) const;

 private:
  ir::Indices axes_;
  ir::Shape padded_;
  int lanes_;
};

/// A rewriter that replaces the axes and variables in `point`.
expr::Rewriter at_point(Point point);

/// Whether lanes beyond the end of the kernel's vector axis fall on padding in the output.
bool spare_lanes_are_padding(const passes::Kernel& kernel, const passes::StorageMap& storage, int lanes);

}  // namespace pumice::codegen
