#include "schedule/split_operand.hpp"

#include <cmath>
#include <limits>

#include "eval/magnitudes.hpp"
#include "support/format.hpp"
#include "support/object_cache.hpp"
#include "support/rounding.hpp"

namespace pumice::schedule {
namespace {

using enum ElementType;

/// A column's largest element is scaled to between this and twice this.
constexpr double kTop = 0x1p14;
constexpr double kLowScale = 0x1p11;
/// The two parts of a smaller value are off by more than 2^-21 of it.
constexpr double kSmallestAccurate = 0x1p-15;
/// Within these bounds, neither a scale nor its reciprocal leaves float32's normal range.
constexpr double kSmallestScale = 0x1p-100;
constexpr double kLargestScale = 0x1p100;
/// Vulkan lets a device take anything smaller for zero.
constexpr double kSmallestNormal = std::numeric_limits<float>::min();
constexpr int kScalesInAStore = 8;

struct WeightScales {
  /// What each column is multiplied by before it is split.
  std::vector<float> factors;
  /// As `ColumnScales::scales`.
  std::vector<float> scales;
};

/// Returns nothing if the weights cannot be split. Each batch has `columns` of the magnitudes.
std::optional<WeightScales> scales_for(const eval::Magnitudes& magnitudes, int64_t columns) {
  const auto& [largest, smallest] = magnitudes;
  const int64_t padded_columns = units_for(columns, kScalesInAStore) * kScalesInAStore;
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
  return WeightScales{std::move(factors), std::move(scales)};
}

/// A matrix [batch..., N..., K...], with the number of its batch axes and of its N axes.
using MatrixKey = std::tuple<Digest, size_t, size_t>;

/// Finding the scales reads every weight, so a new lowering takes those that an earlier program still holds.
/// The cache is never destroyed, so that a session may outlive `main`.
ObjectCache<MatrixKey, std::optional<WeightScales>>& known_scales() {
  static auto* const only = new ObjectCache<MatrixKey, std::optional<WeightScales>>;
  return *only;
}

Expr b_of(const Kernel& kernel) { return expr::cast(float32, kernel.as<passes::Contraction>()->b); }

/// B with the shape [batch..., N..., K...]. It is the same tensor for all matmuls by that B.
Tensor matrix_of(const Kernel& kernel, const passes::MatmulAxes& axes) {
  const ir::Indices all_axes = ir::joined({axes.batch, axes.n, kernel.inner});
  return ir::map(passes::extents_of(all_axes), [&](const ir::Indices& at) {
    Point point;
    for (size_t i = 0; i < at.size(); ++i) point.emplace(all_axes[i], at[i]);
    return at_point(std::move(point))(b_of(kernel));
  });
}

ir::Shape shape_of_scales(const passes::MatmulAxes& axes) {
  return {passes::count_of(axes.batch), expr::round_up(passes::count_of(axes.n), kScalesInAStore)};
}

/// The bits of the power of two at or below the size of a value, but at least those of the smallest scale.
/// A NaN gives those of infinity.
Expr scale_bits_for(const Expr& value) {
  const Expr exponent =
      expr::apply(expr::Op::bit_and, {expr::bit_cast(uint32, value), expr::literal(uint32, 0x7f800000)});
  return expr::max(exponent, expr::bit_cast(uint32, expr::literal(float32, kSmallestScale)));
}

/// 2^14 / scale. A GPU's division is not exact, so this subtracts the exponents.
Expr factor_for(const Expr& scale) {
  return expr::bit_cast(float32,
                        expr::literal(uint32, int64_t{(2 * 127) + 14} << 23) - scale_bits_for(scale));
}

/// A unit that truncates makes a typical sum too small by 6e-8 to 9e-8 of its size. Unlike rounding errors,
/// those losses add up from layer to layer. The two parts are only sure to hold 23 of a weight's 24 bits, so
/// this rounds the last bit away from zero, which makes weights 4e-8 larger on average. A weight that needs
/// at most 23 bits, such as an integer below 2^23, stays exact.
Expr last_bit_rounded_outward(const Expr& value) {
  const Expr bits = expr::bit_cast(uint32, value) + expr::literal(uint32, 1);
  return expr::bit_cast(float32, expr::apply(expr::Op::bit_and, {bits, expr::literal(uint32, 0xfffffffe)}));
}

Kernel scales_kernel(const Kernel& matmul, const passes::MatmulAxes& axes, bool columns_are_adjacent) {
  const Tensor matrix = matrix_of(matmul, axes);
  const Digest identity =
      digest_of(text("scales {} {} {}", matrix.digest(), axes.batch.size(), axes.n.size()));
  const Tensor scales(float32, shape_of_scales(axes), ir::Scratch{identity});
  const ir::Indices at = ir::axes_of(scales.shape());
  const ir::Indices inner = ir::axes_of(passes::extents_of(matmul.inner), at.size());
  const Expr element = expr::substitute_axes(
      ir::element_of(matrix), ir::joined({ir::unflatten(at[0], passes::extents_of(axes.batch)),
                                          ir::unflatten(at[1], passes::extents_of(axes.n)), inner}));
  const Expr size = expr::apply(expr::Op::abs, {element});
  const Expr largest = expr::variable(0, float32);
  const Expr smallest = expr::variable(1, float32);
  const Expr scale = expr::bit_cast(float32, scale_bits_for(largest));
  const Expr loses_bits = expr::less(smallest * (kTop / kSmallestAccurate), scale);
  const Expr is_used = expr::less(at[1], passes::count_of(axes.n)) && !expr::less_equal(largest, 0);
  Kernel kernel = passes::elementwise_kernel(
      scales, at, at, expr::select(is_used, expr::select(loses_bits, -scale, scale), 0));
  kernel.inner = inner;
  kernel.body = passes::Loops{
      {{ir::Reducer::max, size, largest},
       {ir::Reducer::min, expr::select(expr::equal(size, 0), expr::highest(float32), size), smallest}}};
  kernel.vector_axis = columns_are_adjacent ? at[1] : inner.back();
  return kernel;
}

}  // namespace

std::optional<ScaledOperand> scaled_weights(const Kernel& kernel, bool truncates_sums) {
  const passes::MatmulAxes axes = as_matmul(kernel).value();
  const Expr weight = b_of(kernel);
  const ir::Indices column_axes = ir::joined({axes.batch, axes.n});
  const Tensor matrix = matrix_of(kernel, axes);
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
  const WeightScales& scales = known->value();
  const Expr scaled = weight * as_constant(passes::extents_of(column_axes), scales.factors)(column_axes);
  return ScaledOperand{truncates_sums ? last_bit_rounded_outward(scaled) : scaled,
                       {as_constant(shape_of_scales(axes), scales.scales)}};
}

ScaledOperand scaled_in_each_run(const Kernel& kernel, const passes::StorageMap& storage) {
  const passes::MatmulAxes axes = as_matmul(kernel).value();
  const Kernel scaling = scales_kernel(kernel, axes, storage.reads_along(b_of(kernel), axes.n.back()));
  const Expr scale = scaling.output({LinearIndex(axes.batch).position(), LinearIndex(axes.n).position()});
  return {b_of(kernel) * factor_for(scale), {scaling.output, scaling}};
}

SplitParts parts_of(const Tensor& scaled) {
  const Expr element = expr::cast(float32, ir::element_of(scaled));
  const Expr rounded = expr::rounding_cast(float16, element);
  const Tensor high = ir::map(scaled.shape(), [&](const ir::Indices&) -> const Expr& { return rounded; });
  const Tensor low = ir::map(scaled.shape(), [&](const ir::Indices& at) {
    // Two shaders may compute an element a bit apart, and then round it to different high parts. So on a
    // device the low part is taken from the high part that was stored.
    const Expr taken = expr::cast(float32, scaled.is_constant() ? rounded : high(at));
    return expr::rounding_cast(float16, (element - taken) * kLowScale);
  });
  return {high, low};
}

Expr joined_weight(const Expr& high, const Expr& low, const Expr& scale) {
  return (expr::cast(float32, high) + (expr::cast(float32, low) * (1 / kLowScale))) * (scale * (1 / kTop));
}

}  // namespace pumice::schedule
