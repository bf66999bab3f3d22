#include "schedule/split_weights.hpp"

#include <cmath>
#include <limits>

#include "eval/magnitudes.hpp"
#include "support/object_cache.hpp"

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

struct ColumnScales {
  /// What each column is multiplied by before it is split.
  std::vector<float> factors;
  /// As `SplitWeights::scales`.
  std::vector<float> scales;
};

/// Returns nothing if the weights cannot be split. Each batch has `columns` of the magnitudes.
std::optional<ColumnScales> scales_for(const eval::Magnitudes& magnitudes, int64_t columns) {
  const auto& [largest, smallest] = magnitudes;
  const int64_t padded_columns = (columns + 7) / 8 * 8;
  std::vector<float> factors(largest.size());
  std::vector<float> scales(largest.size() / columns * padded_columns);
  for (int64_t i = 0; i < std::ssize(largest); ++i) {
    if (largest[i] < kSmallestNormal) continue;
    if (!(largest[i] >= kSmallestScale && largest[i] <= kLargestScale)) return std::nullopt;
    const float scale = std::ldexp(1.0F, std::ilogb(largest[i]));
    scales[(i / columns * padded_columns) + (i % columns)] = scale;
    factors[i] = static_cast<float>(kTop / scale);
    if (double{smallest[i]} * factors[i] < kSmallestAccurate) return std::nullopt;
  }
  return ColumnScales{std::move(factors), std::move(scales)};
}

/// A matrix [batch..., N..., K...], with the number of its batch axes and of its N axes.
using MatrixKey = std::tuple<Digest, size_t, size_t>;

/// Finding the scales reads every weight, so a new lowering takes those that an earlier program still holds.
/// The cache is never destroyed, so that a session may outlive `main`.
ObjectCache<MatrixKey, std::optional<ColumnScales>>& known_scales() {
  static auto* const only = new ObjectCache<MatrixKey, std::optional<ColumnScales>>;
  return *only;
}

}  // namespace

std::optional<SplitWeights> split_weights(const Kernel& kernel) {
  const passes::MatmulAxes axes = as_matmul(kernel).value();
  const Expr weight = expr::cast(float32, kernel.as<passes::Contraction>()->b);
  const ir::Indices column_axes = ir::joined({axes.batch, axes.n});
  const ir::Indices all_axes = ir::joined({column_axes, kernel.inner});
  const Tensor matrix = ir::map(passes::extents_of(all_axes), [&](const ir::Indices& at) {
    Point point;
    for (size_t i = 0; i < at.size(); ++i) point.emplace(all_axes[i], at[i]);
    return at_point(std::move(point))(weight);
  });
  const int64_t columns = passes::count_of(axes.n).as_int().value();
  // On the host, constants are row-major.
  const bool columns_are_adjacent = passes::StorageMap().reads_along(weight, axes.n.back());
  known_scales().trim();
  const auto known = known_scales().get({matrix.digest(), axes.batch.size(), axes.n.size()}, [&] {
    return scales_for(eval::magnitudes_of(matrix, column_axes.size(), columns_are_adjacent), columns);
  });
  if (!*known) return std::nullopt;
  const auto as_constant = [&](const ir::Shape& shape, const std::vector<float>& elements) {
    return ir::constant(Value(float32, ir::example_shape(shape), std::as_bytes(std::span(elements)), known));
  };
  const ColumnScales& scales = known->value();
  const Expr high = weight * as_constant(passes::extents_of(column_axes), scales.factors)(column_axes);
  return SplitWeights{
      .high = high,
      .low = (high - expr::cast(float32, expr::rounding_cast(float16, high))) * kLowScale,
      .scales = as_constant({passes::count_of(axes.batch), expr::round_up(Expr(columns), 8)}, scales.scales)};
}

Expr joined_weight(const Expr& high, const Expr& low, const Expr& scale) {
  return (expr::cast(float32, high) + (expr::cast(float32, low) * (1 / kLowScale))) * (scale * (1 / kTop));
}

}  // namespace pumice::schedule
