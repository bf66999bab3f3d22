#include "schedule/concatenations.hpp"

#include <algorithm>
#include <ranges>

#include "schedule/split.hpp"

namespace pumice::schedule {
namespace {

using passes::Placement;

/// A range along the axis of a concatenation.
struct Range {
  int64_t start;
  int64_t length;

  [[nodiscard]] int64_t end() const { return start + length; }
};

/// A stored tensor that the concatenation copies whole, and unchanged.
struct Piece {
  Tensor tensor;
  Range range;
};

/// An elementwise kernel, seen as a concatenation along one axis of its output.
class Concatenation {
 public:
  Concatenation(const Kernel& kernel, size_t axis, passes::KernelGraph& graph)
      : kernel_(kernel), axis_(axis), storage_(graph.storage) {
    for (const Expr& load : loads_of(kernel)) {
      const Tensor tensor = Tensor::read_by(load);
      if (graph.pinned.contains(tensor) || tensor.is_constant()) continue;
      if (const auto range = range_copied_by(load)) pieces_.push_back({tensor, *range});
    }
    std::ranges::sort(pieces_, {}, [](const Piece& piece) { return piece.range.start; });
  }

  /// Places the pieces, and returns the kernels that write the rest. Returns nothing, and changes nothing,
  /// if that would take more dispatches than before.
  std::optional<std::vector<Kernel>> dissolve() {
    if (pieces_.empty()) return std::nullopt;
    const Placement joined = slice_that_holds_it().value_or(storage_.placement_of(kernel_.output));
    std::unordered_set<Tensor> seen;
    std::erase_if(pieces_, [&](const Piece& piece) {
      const Placement now = storage_.placement_of(piece.tensor);
      const bool can_lie_there = now.whole == piece.tensor || now == moved(joined, piece.range.start);
      return !can_lie_there || !seen.insert(piece.tensor).second;
    });
    const std::vector<Range> rest = uncovered();
    if (pieces_.empty() || rest.size() > 1) return std::nullopt;

    std::vector<Kernel> kernels;
    if (!rest.empty()) {
      kernels.push_back(kernel_for(rest.front()));
      pieces_.push_back({kernels.back().output, rest.front()});
    }
    if (joined.whole != kernel_.output) storage_.place(kernel_.output, joined);
    std::vector<Tensor> tensors;
    for (const auto& [tensor, range] : pieces_)
      storage_.place(tensors.emplace_back(tensor), moved(joined, range.start));
    storage_.set_pieces(kernel_.output, std::move(tensors));
    return kernels;
  }

 private:
  [[nodiscard]] int64_t length() const { return kernel_.output.shape()[axis_].as_int().value(); }

  [[nodiscard]] ir::Shape shape_of(const Range& range) const {
    ir::Shape shape = kernel_.output.shape();
    shape[axis_] = range.length;
    return shape;
  }

  /// The kernel's value, as an expression of the axes of a tensor that holds only this range.
  [[nodiscard]] Expr value_in(const Range& range) const {
    ir::Indices at = ir::axes_of(shape_of(range));
    at[axis_] = at[axis_] + range.start;
    return expr::substitute_axes(kernel_.value, at);
  }

  [[nodiscard]] std::optional<Range> range_copied_by(const Expr& load) const {
    const Tensor tensor = Tensor::read_by(load);
    const passes::Storage storage = storage_.of(kernel_.output);
    if (tensor.rank() != kernel_.output.rank() || storage_.of(tensor) != storage) return std::nullopt;
    const Range range{(kernel_.output_index[axis_] - load[axis_]).as_int().value_or(-1),
                      tensor.shape()[axis_].as_int().value_or(0)};
    if (range.start < 0 || range.length == 0 || range.end() > length() || range.length == length() ||
        tensor.shape() != shape_of(range))
      return std::nullopt;
    // Kernels store whole vectors, which must not reach into the next piece.
    constexpr int kWidestVector = 8;
    if (storage.innermost == axis_ && (range.start % kWidestVector != 0 ||
                                       range.length % kWidestVector != 0 || length() % kWidestVector != 0))
      return std::nullopt;
    return value_in(range) == tensor(ir::axes_of(tensor.shape())) ? std::optional(range) : std::nullopt;
  }

  [[nodiscard]] Placement moved(Placement placement, int64_t distance) const {
    placement.start[axis_] = placement.start[axis_] + distance;
    return placement;
  }

  [[nodiscard]] std::vector<Range> uncovered() const {
    std::vector<Range> ranges;
    int64_t end = 0;
    for (const Piece& piece : pieces_) {
      if (piece.range.start > end) ranges.push_back({end, piece.range.start - end});
      end = piece.range.end();
    }
    if (end < length()) ranges.push_back({end, length() - end});
    return ranges;
  }

  /// A dense block joins ever more of the same pieces. Once the longest concatenation has placed them, each
  /// of the others is a slice of it.
  [[nodiscard]] std::optional<Placement> slice_that_holds_it() const {
    if (!uncovered().empty() || storage_.placement_of(kernel_.output).whole != kernel_.output)
      return std::nullopt;
    const Placement first = storage_.placement_of(pieces_.front().tensor);
    const bool are_in_a_row = std::ranges::all_of(pieces_, [&](const Piece& piece) {
      return storage_.placement_of(piece.tensor) == moved(first, piece.range.start);
    });
    return are_in_a_row ? std::optional(first) : std::nullopt;
  }

  [[nodiscard]] Kernel kernel_for(const Range& range) {
    const Tensor output = scratch_for(kernel_, "rest", kernel_.output.type(), shape_of(range));
    storage_.set(output, storage_.of(kernel_.output));
    const ir::Indices axes = ir::axes_of(output.shape());
    Kernel kernel = passes::elementwise_kernel(output, axes, axes, value_in(range));
    kernel.vector_axis = axes[storage_.of(output).innermost.value()];
    kernel.origins = kernel_.origins;
    return kernel;
  }

  const Kernel& kernel_;
  size_t axis_;
  passes::StorageMap& storage_;
  /// In the order of their ranges.
  std::vector<Piece> pieces_;
};

/// Returns the kernels that replace this one, if it is a concatenation that can be done in place.
std::optional<std::vector<Kernel>> dissolved(const Kernel& kernel, passes::KernelGraph& graph) {
  const ir::Shape& shape = kernel.output.shape();
  // Only with a padded innermost axis does each piece begin on a whole vector.
  const std::optional<size_t> innermost = graph.storage.of(kernel.output).innermost;
  if (!is_elementwise(kernel) || kernel.value.op() != expr::Op::select || !innermost ||
      graph.pinned.contains(kernel.output) || kernel.output_index != ir::axes_of(shape))
    return std::nullopt;
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    if (shape[axis].as_int() <= 1 || kernel.value[0].axes() != kernel.output_index[axis].axes()) continue;
    return Concatenation(kernel, axis, graph).dissolve();
  }
  return std::nullopt;
}

}  // namespace

void concatenate_in_place(passes::KernelGraph& graph) {
  std::vector<Kernel> kernels;
  // Backwards, so that a concatenation which is a piece of another has its place before its own pieces do.
  for (Kernel& kernel : std::views::reverse(graph.kernels)) {
    if (auto replacements = dissolved(kernel, graph)) {
      std::ranges::move(*replacements, std::back_inserter(kernels));
    } else {
      kernels.push_back(std::move(kernel));
    }
  }
  std::ranges::reverse(kernels);
  graph.kernels = std::move(kernels);
}

}  // namespace pumice::schedule
