#include "schedule/key_range.hpp"

#include <algorithm>
#include <cmath>
#include <ranges>

namespace pumice::schedule {
namespace {

using expr::Op;
using ir::Expr;

/// Adds index expressions that are all positive wherever `condition` has the value `holds`.
void add_margins(const Expr& condition, bool holds, std::vector<Expr>& margins) {
  if (condition.op() == Op::logical_not) {
    add_margins(condition[0], !holds, margins);
  } else if (condition.op() == (holds ? Op::logical_and : Op::logical_or)) {
    for (const Expr& part : condition.operands()) add_margins(part, holds, margins);
  } else if (condition.op() == Op::less && condition[0].type() == expr::kIndex) {
    margins.push_back(holds ? condition[1] - condition[0] : condition[0] - condition[1] + 1);
  }
}

/// Adds index expressions that are all positive wherever `score` is not masked.
void add_margins_of_score(const Expr& score, std::vector<Expr>& margins) {
  const auto is_masked = [](const Expr& value) { return value.as_float() == -INFINITY; };
  if (score.op() == Op::select && (is_masked(score[1]) || is_masked(score[2]))) {
    add_margins(score[0], is_masked(score[2]), margins);
    add_margins_of_score(score[is_masked(score[2]) ? 1 : 2], margins);
  } else if (score.op() == Op::add || score.op() == Op::cast || score.op() == Op::round_to_type) {
    for (const Expr& part : score.operands()) {
      if (is_float(part.type())) add_margins_of_score(part, margins);
    }
  }
}

/// If `value` is `slope * axis` plus something that does not depend on the axis, returns the slope.
std::optional<int64_t> slope_along(const Expr& value, const Expr& axis) {
  const auto slope = (expr::substitute(value, axis, 1) - expr::substitute(value, axis, 0)).as_int();
  return slope && ((value - (axis * *slope)).axes() & axis.axes()) == 0 ? slope : std::nullopt;
}

/// A bound that is computed from such a number could wrap around in a shader's 32 bits. Models write windows
/// of that size to mean that there is no window.
bool has_huge_literal(const Expr& value) {
  constexpr int64_t kLargest = 1 << 28;
  return std::ranges::any_of(expr::nodes_of(value), [](const Expr& node) {
    return node.type() == expr::kIndex && std::abs(node.as_int().value_or(0)) > kLargest;
  });
}

/// An upper bound of `value` over the queries from `first` to `last`, if `value` is linear in their axes.
std::optional<Expr> largest_for_queries(Expr value, const ir::Indices& axes, const Expr& first,
                                        const Expr& last) {
  Expr stride = 1;
  for (const Expr& axis : std::views::reverse(axes)) {
    const std::optional<int64_t> slope = slope_along(value, axis);
    if (!slope) return std::nullopt;
    const Expr& extent = axis[0];
    const auto index_of = [&](const Expr& query) {
      return axis == axes.front() ? query / stride : query / stride % extent;
    };
    // If an outer axis changes among the queries, this one wraps around, and takes both its extreme values.
    const Expr wraps = axis == axes.front() ? expr::boolean(false)
                                            : less(first / (stride * extent), last / (stride * extent));
    const Expr extreme =
        *slope > 0 ? select(wraps, extent - 1, index_of(last)) : select(wraps, 0, index_of(first));
    value = value + ((extreme - axis) * *slope);
    stride = stride * extent;
  }
  return value;
}

}  // namespace

std::optional<KeyRange> key_range_of(const passes::Kernel& kernel, const ir::Indices& query_axes,
                                     const Expr& first, const Expr& last) {
  const Expr& key = kernel.inner.front();
  std::vector<Expr> margins;
  add_margins_of_score(kernel.as<passes::Attention>()->score, margins);
  const KeyRange all{0, key[0]};
  KeyRange range = all;
  for (const Expr& margin : margins) {
    const int64_t slope = slope_along(margin, key).value_or(0);
    if (std::abs(slope) != 1 || has_huge_literal(margin)) continue;
    const std::optional<Expr> rest = largest_for_queries(margin - (key * slope), query_axes, first, last);
    if (rest && slope > 0) range.begin = max(range.begin, 1 - *rest);
    if (rest && slope < 0) range.end = min(range.end, *rest);
  }
  return range.begin == all.begin && range.end == all.end ? std::nullopt : std::optional(range);
}

}  // namespace pumice::schedule
