#include "schedule/split_weights.hpp"

#include <cmath>
#include <limits>

#include "eval/evaluate.hpp"

namespace pumice::schedule {
namespace {

using enum ElementType;

/// A column's largest weight is scaled to between this and twice this.
constexpr double kTop = 0x1p14;
constexpr double kLowScale = 0x1p11;
/// The two parts of a smaller value are off by more than 2^-21 of it.
constexpr double kSmallestAccurate = 0x1p-15;
/// Within these bounds, neither a scale nor its reciprocal leaves float32's normal range.
constexpr double kSmallestScale = 0x1p-100;
constexpr double kLargestScale = 0x1p100;
/// Vulkan lets a device take anything smaller for zero.
constexpr double kSmallestNormal = std::numeric_limits<float>::min();

}  // namespace

std::optional<SplitWeights> split_weights(const Kernel& kernel) {
  const passes::MatmulAxes axes = as_matmul(kernel).value();
  const Expr weight = expr::cast(float32, kernel.as<passes::Contraction>()->b);
  const ir::Indices column_axes = ir::joined({axes.batch, axes.n});
  const ir::Indices all_axes = ir::joined({column_axes, kernel.inner});
  const auto over_columns = [&](ir::Reducer reducer, const Expr& term) {
    return ir::reduce(reducer, passes::extents_of(column_axes), passes::extents_of(kernel.inner),
                      [&](const ir::Indices& at, const ir::Indices& over) {
                        const ir::Indices values = ir::joined({at, over});
                        Point point;
                        for (size_t i = 0; i < values.size(); ++i) point.emplace(all_axes[i], values[i]);
                        return at_point(std::move(point))(term);
                      });
  };
  const Expr size = expr::apply(expr::Op::abs, {weight});
  const Expr size_unless_zero = expr::select(expr::less(size, kSmallestNormal), kLargestScale, size);
  const std::vector<Value> extremes = eval::evaluate(
      std::array{over_columns(ir::Reducer::max, size), over_columns(ir::Reducer::min, size_unless_zero)});
  const std::span<const float> largest = extremes[0].elements<float>();
  const std::span<const float> smallest = extremes[1].elements<float>();

  const int64_t columns = passes::count_of(axes.n).as_int().value();
  const int64_t padded_columns = (columns + 7) / 8 * 8;
  const int64_t batches = std::ssize(largest) / columns;
  std::vector<float> factors(largest.size());
  std::vector<float> scales(batches * padded_columns);
  for (int64_t i = 0; i < std::ssize(largest); ++i) {
    if (largest[i] < kSmallestNormal) continue;
    if (!(largest[i] >= kSmallestScale && largest[i] <= kLargestScale)) return std::nullopt;
    const float scale = std::ldexp(1.0F, std::ilogb(largest[i]));
    scales[(i / columns * padded_columns) + (i % columns)] = scale;
    factors[i] = static_cast<float>(kTop / scale);
    if (double{smallest[i]} * factors[i] < kSmallestAccurate) return std::nullopt;
  }
  const Expr high = weight * ir::constant(Value(extremes[0].shape(), factors))(column_axes);
  return SplitWeights{.high = high,
                      .low = (high - expr::cast(float32, expr::rounding_cast(float16, high))) * kLowScale,
                      .scales = ir::constant(Value({batches, padded_columns}, scales))};
}

Expr joined_weight(const Expr& high, const Expr& low, const Expr& scale) {
  return (expr::cast(float32, high) + (expr::cast(float32, low) * (1 / kLowScale))) * (scale * (1 / kTop));
}

}  // namespace pumice::schedule
