// Resize and Upsample, lowered one axis at a time.
//
// Source coordinates are computed as exact integer fractions wherever those fit 32 bits. A GPU's float
// division is not correctly rounded, so in floats, a coordinate that lies exactly on a pixel or halfway
// between two pixels could be rounded to the wrong side.
#include <algorithm>
#include <cmath>
#include <numeric>

#include "onnx/ops/sampling.hpp"

namespace pumice::onnx::ops {
namespace {

/// A coordinate or a scale as a fraction. The numerator and denominator are either both indices, which makes
/// the fraction exact, or both float32. The denominator is positive.
struct Fraction {
  Expr numerator;
  Expr denominator;

  [[nodiscard]] bool is_exact() const { return numerator.type() == expr::kIndex; }
  [[nodiscard]] Fraction inexact() const { return {cast(float32, numerator), cast(float32, denominator)}; }
  [[nodiscard]] Expr real(expr::Type type = float32) const {
    // Only `run_time_fraction` gives a denominator that is data, and it relies on a correctly rounded
    // quotient.
    return expr::apply(denominator.uses_data() ? Op::divide_exactly : Op::divide,
                       {cast(type, numerator), cast(type, denominator)});
  }
  [[nodiscard]] Expr rounded_down() const {
    return is_exact() ? numerator / denominator : to_index(floor(real()));
  }
  [[nodiscard]] Expr rounded_up() const { return -Fraction{-numerator, denominator}.rounded_down(); }
  [[nodiscard]] Fraction plus_halves(int halves) const {
    return {(numerator * 2) + (denominator * halves), denominator * 2};
  }
  /// The fractional part, which `rounded_down` drops, as a float of `type`.
  [[nodiscard]] Expr rest(expr::Type type) const {
    return is_exact() ? Fraction{numerator % denominator, denominator}.real(type)
                      : cast(type, real() - floor(real()));
  }
};

Fraction ratio(const Expr& output, const Expr& input) {
  const int64_t common =
      std::max<int64_t>(std::gcd(output.as_int().value_or(1), input.as_int().value_or(1)), 1);
  return {output / common, input / common};
}

/// The largest denominator, and the largest value, of a scale that is taken for a simple fraction.
constexpr int64_t kLargestPart = 1024;

/// Recovers the simple fraction that a float32 scale was rounded from, such as 3 / 5 for 0.6. If there is no
/// such fraction, returns the inexact fraction `scale` / 1.
Fraction as_fraction(const Expr& scale) {
  const double value = scale.as_float().value_or(0);
  for (int64_t denominator = 1; value > 0 && value <= kLargestPart && denominator <= kLargestPart;
       ++denominator) {
    const double numerator = std::round(value * static_cast<double>(denominator));
    if (static_cast<float>(numerator / static_cast<double>(denominator)) == value)
      return {static_cast<int64_t>(numerator), denominator};
  }
  return {scale, expr::literal(float32, 1)};
}

/// Like `as_fraction`, for a scale that differs from run to run, so a small kernel does the search. The parts
/// of the fraction are whole numbers held in floats, which keeps coordinates exact while they are below 2^24.
Fraction run_time_fraction(const Expr& scale) {
  const Tensor least = ir::reduce(Reducer::min, {}, {kLargestPart}, [&](const Indices&, const Indices& over) {
    const Expr denominator = cast(float32, over[0] + 1);
    const Expr matches = equal(divide_exactly(round(scale * denominator), denominator), scale);
    return select(matches, cast(int32, over[0] + 1), expr::highest(int32));
  });
  const Expr is_simple = less_equal(least({}), kLargestPart);
  const Expr denominator = cast(float32, select(is_simple, least({}), 1));
  return {select(is_simple, round(scale * denominator), scale), denominator};
}

struct ResizedAxis {
  size_t axis;
  Expr input;
  Expr output;
  /// The scale as the model gives it, which may differ from `output` / `input` because `output` is rounded.
  Fraction scale{1, 1};
  /// The region that tf_crop_and_resize samples, in coordinates that run from 0 to 1 along the axis.
  Expr crop_start = expr::literal(float32, 0);
  Expr crop_end = expr::literal(float32, 1);

  [[nodiscard]] Expr keeps_scale() const { return equal(scale.numerator, scale.denominator); }
  [[nodiscard]] Expr is_uncropped() const { return equal(crop_start, 0) && equal(crop_end, 1); }
};

/// The attribute coordinate_transformation_mode exists from opset 11 on. Older opsets always use
/// "asymmetric".
std::string coordinate_mode(const NodeContext& node) {
  return node.string("coordinate_transformation_mode", node.opset() < 11 ? "asymmetric" : "half_pixel");
}

void apply_scales(NodeContext& node, const std::vector<Expr>& scales, std::vector<ResizedAxis>& axes) {
  require_count(scales.size(), axes.size(), "scales");
  // For scales that differ from run to run, one guard covers all the axes, which keeps the lowerings few.
  Expr are_whole = expr::boolean(true);
  for (const Expr& scale : scales) {
    if (!scale.as_float())
      are_whole = are_whole && equal(scale, floor(scale)) && less_equal(scale, kLargestPart);
  }
  for (size_t entry = 0; entry < axes.size(); ++entry) {
    ResizedAxis& axis = axes[entry];
    node.require(less(0, scales[entry]), "a scale is not positive");
    axis.scale = !scales[entry].as_float() && node.decide(are_whole)
                     ? Fraction{clamp(to_index(scales[entry]), 1, kLargestPart), 1}
                     : as_fraction(scales[entry]);
    const bool is_whole = axis.scale.denominator.as_int() == 1;
    axis.output = is_whole ? axis.input * axis.scale.numerator
                           : max(to_index(cast(float32, axis.input) * scales[entry]), 0);
  }
}

void apply_sizes(NodeContext& node, const Shape& sizes, std::vector<ResizedAxis>& axes) {
  require_count(sizes.size(), axes.size(), "sizes");
  for (size_t entry = 0; entry < axes.size(); ++entry) {
    ResizedAxis& axis = axes[entry];
    axis.output = sizes[entry];
    if (axis.output == axis.input) continue;
    node.require(less(0, axis.input) || equal(axis.output, 0), "axis {} is empty, and cannot grow",
                 axis.axis);
    axis.scale = ratio(max(axis.output, 1), max(axis.input, 1));
  }
  const std::string policy = node.string("keep_aspect_ratio_policy", "stretch");
  if (policy == "stretch" || axes.empty()) return;
  Fraction common = axes.front().scale;
  for (const ResizedAxis& axis : axes) {
    const Expr is_smaller =
        less(axis.scale.numerator * common.denominator, common.numerator * axis.scale.denominator);
    if (node.decide(is_smaller) == (policy == "not_larger")) common = axis.scale;
  }
  for (ResizedAxis& axis : axes) {
    axis.scale = common;
    axis.output = Fraction{axis.input * common.numerator, common.denominator}.plus_halves(1).rounded_down();
  }
}

/// The region decides no shape, so unless it is a constant, the kernels load it like any other input.
std::vector<Expr> region_of(NodeContext& node) {
  if (node.input(1).is_constant()) return node.known_values(1);
  const Tensor region = flattened(node.input(1));
  const int64_t count = node.guards().freeze(region.size());
  std::vector<Expr> ends;
  for (int64_t i = 0; i < std::min(count, ir::kMostKnownElements); ++i) ends.push_back(region({i}));
  return ends;
}

void apply_crop(NodeContext& node, std::vector<ResizedAxis>& axes) {
  const std::vector<Expr> region = region_of(node);
  require_count(region.size(), 2 * axes.size(), "roi");
  for (size_t entry = 0; entry < axes.size(); ++entry) {
    axes[entry].crop_start = cast(float32, region[entry]);
    axes[entry].crop_end = cast(float32, region[axes.size() + entry]);
  }
}

std::vector<Expr> scales_of(NodeContext& node) {
  const size_t position = node.opset() < 11 ? 1 : 2;
  if (node.has_input(position)) return node.known_values(position);
  std::vector<Expr> scales;
  for (const double scale : node.attribute<std::vector<float>>("scales"))
    scales.push_back(expr::literal(float32, scale));
  return scales;
}

std::vector<ResizedAxis> resized_axes(NodeContext& node) {
  const Tensor& x = node.input(0);
  const std::vector<size_t> chosen = resolve_axes(node.integers("axes"), x.rank());
  std::vector<ResizedAxis> axes;
  for (const size_t axis : chosen.empty() ? axis_range(0, x.rank()) : chosen)
    axes.push_back({axis, x.shape()[axis], x.shape()[axis]});
  const std::vector<Expr> scales = scales_of(node);
  const Shape sizes = node.has_input(3) ? node.known_sizes(3) : Shape();
  if (scales.empty() == sizes.empty()) fail<ModelError>("it needs either scales or sizes");
  if (sizes.empty()) {
    apply_scales(node, scales, axes);
  } else {
    apply_sizes(node, sizes, axes);
  }
  if (coordinate_mode(node) == "tf_crop_and_resize") apply_crop(node, axes);
  return axes;
}

Fraction crop_coordinate(const ResizedAxis& axis, const Expr& index) {
  const Expr span = (axis.crop_end - axis.crop_start) * cast(float32, axis.input - 1);
  const Expr offset = select(
      less(1, axis.output), cast(float32, index) * span / cast(float32, max(axis.output - 1, 1)), span * 0.5);
  return {(axis.crop_start * cast(float32, axis.input - 1)) + offset, expr::literal(float32, 1)};
}

/// The coordinate in the input that corresponds to `index` in the output, along one axis.
Fraction source_coordinate(NodeContext& node, const ResizedAxis& axis, const Expr& index) {
  const std::string mode = coordinate_mode(node);
  if (mode == "tf_crop_and_resize") return crop_coordinate(axis, index);
  Fraction scale = mode == "align_corners" ? ratio(max(axis.output - 1, 1), axis.input - 1) : axis.scale;
  // Fall back to floats if the exact fractions could overflow 32 bits. No numerator that is computed below
  // exceeds eight times the product that is tested here.
  if (scale.is_exact() &&
      !node.decide(less((axis.output + 1) * max(scale.numerator, scale.denominator), INT32_MAX / 8))) {
    scale = scale.inexact();
  } else if (!scale.is_exact() && !scale.numerator.as_float()) {
    scale = run_time_fraction(scale.numerator);
  }
  const auto number = [&](const Expr& value) { return cast(scale.numerator.type(), value); };
  const auto& [up, down] = scale;
  if (mode == "asymmetric" || mode == "align_corners") return {number(index) * down, up};
  Expr twice = number((index * 2) + 1) * down;
  if (mode != "tf_half_pixel_for_nn") twice = twice - up;
  if (mode == "half_pixel_symmetric")
    twice = twice + (number(axis.input) * up) - (number(axis.output) * down);
  if (mode == "pytorch_half_pixel") twice = select(less(1, axis.output), twice, 0);
  return {twice, up * 2};
}

Expr nearest_index(NodeContext& node, const ResizedAxis& axis, const Fraction& coordinate) {
  std::string mode = node.string("nearest_mode", "round_prefer_floor");
  // Opsets before 11 do not specify the rounding. As ONNX Runtime does, round up when the axis shrinks, and
  // down otherwise.
  if (node.opset() < 11)
    mode = node.decide(less(axis.scale.numerator, axis.scale.denominator)) ? "ceil" : "floor";
  if (mode == "floor") return coordinate.rounded_down();
  if (mode == "ceil") return coordinate.rounded_up();
  return mode == "round_prefer_ceil" ? coordinate.plus_halves(1).rounded_down()
                                     : coordinate.plus_halves(-1).rounded_up();
}

Expr filter_weight(const NodeContext& node, const Expr& distance) {
  const Expr x = abs(distance);
  if (node.string("mode", "") != "cubic") return max(1 - x, 0);
  return select(less(x, 2), cubic_weight(x, node.real("cubic_coeff_a", -0.75F)), 0);
}

/// Interpolates the input at `coordinate` along one axis, with a linear or cubic filter. The callback
/// `sample` loads the input at a given index of that axis.
Expr interpolate(NodeContext& node, const ResizedAxis& axis, const Fraction& coordinate,
                 const std::function<Expr(const Expr&)>& sample) {
  const bool antialias = node.flag("antialias");
  const bool exclude_outside = node.flag("exclude_outside");
  // With antialiasing, the filter is widened by the same ratio by which the axis shrinks.
  const Expr squeeze = antialias ? min(axis.scale.real(), 1) : expr::literal(float32, 1);
  const int radius = node.string("mode", "") == "cubic" ? 2 : 1;
  const int64_t reach = node.guards().freeze(to_index(expr::apply(Op::ceil, {radius / squeeze})));
  constexpr int64_t kLongestReach = 128;
  if (reach > kLongestReach)
    fail<UnsupportedError>("antialiasing over more than {} elements is not supported", 2 * kLongestReach);

  const expr::Type type = sample(0).type();
  Expr sum = expr::literal(type, 0);
  Expr weights = sum;
  for (int64_t tap = 1 - reach; tap <= reach; ++tap) {
    const Expr index = coordinate.rounded_down() + tap;
    Expr weight = filter_weight(node, (tap - coordinate.rest(type)) * cast(type, squeeze));
    if (exclude_outside) weight = select(in_range(index, axis.input), weight, 0);
    sum = sum + (sample(index) * weight);
    weights = weights + weight;
  }
  return antialias || exclude_outside ? sum / weights : sum;
}

Tensor resize_axis(NodeContext& node, const Tensor& x, const ResizedAxis& axis) {
  const bool is_nearest = node.string("mode", "nearest") == "nearest";

  return ir::map(replaced(x.shape(), axis.axis, axis.output), [&](const Indices& at) {
    const auto sample = [&](const Expr& index) {
      return x(replaced(at, axis.axis, clamp(index, 0, axis.input - 1)));
    };
    const Fraction coordinate = source_coordinate(node, axis, at[axis.axis]);
    const Expr resampled = is_nearest ? sample(nearest_index(node, axis, coordinate))
                                      : interpolate(node, axis, coordinate, sample);
    // An axis that the run's region leaves whole is copied, so that a NaN or a rounding error cannot pass
    // from one image or channel to the next.
    return axis.is_uncropped().uses_data()
               ? select(axis.keeps_scale() && axis.is_uncropped(), x(at), resampled)
               : resampled;
  });
}

/// For tf_crop_and_resize, replaces each element whose source coordinate lies outside the input with the
/// attribute extrapolation_value.
Tensor extrapolated(const NodeContext& node, const Tensor& resized, const std::vector<ResizedAxis>& axes) {
  return ir::map(resized.shape(), [&](const Indices& at) {
    Expr inside = expr::boolean(true);
    for (const ResizedAxis& axis : axes) {
      const Expr coordinate = crop_coordinate(axis, at[axis.axis]).real();
      // Allow a few units in the last place beyond the last pixel. Otherwise, when the crop covers the whole
      // axis, a rounding error could put its last coordinate outside the input.
      const Expr last = cast(float32, axis.input - 1) * (1 + 0x1p-21);
      inside = inside && less_equal(0, coordinate) && less_equal(coordinate, last);
    }
    return select(inside, resized(at), expr::literal(resized.type(), node.real("extrapolation_value")));
  });
}

void lower_resize(NodeContext& node) {
  std::vector<ResizedAxis> axes = resized_axes(node);
  std::erase_if(axes, [&](const ResizedAxis& axis) {
    return !axis.is_uncropped().uses_data() && node.decide(axis.keeps_scale() && axis.is_uncropped());
  });
  // The axes that may only be copied come last, when the tensor has shrunk to the size of the crop.
  std::ranges::stable_partition(axes, [](const ResizedAxis& axis) {
    return !axis.is_uncropped().uses_data() || expr::example_value(axis.keeps_scale()) == 0;
  });
  const ElementType type = node.input(0).type();
  const bool rounds = !is_float(type) && node.string("mode", "nearest") != "nearest";
  Tensor result = rounds ? as_floats(node.input(0)) : node.input(0);
  for (const ResizedAxis& axis : axes) result = resize_axis(node, result, axis);
  if (rounds) result = map_elements(result, [&](const Expr& x) { return cast(type, round(x)); });
  node.set_output(coordinate_mode(node) == "tf_crop_and_resize" ? extrapolated(node, result, axes) : result);
}

}  // namespace

void add_resizing(Registry& registry) {
  constexpr Types kResized = (kNumbers | kBoolean).as('T');
  constexpr AttributeRule kOldMode{"mode", Kind::string, "nearest|linear"};
  const Signature by_scales{{{"X", kResized}, {"scales", {float32}}}, {{"Y", kResized}}, {kOldMode}};
  registry.add({"Upsample", 7, unary_signature(kResized, {kOldMode, {"scales", Kind::reals, "", required}}),
                lower_resize});
  registry.add({.name = "Upsample", .since = 9, .signature = by_scales, .lower = lower_resize, .newest = 9});
  registry.add({"Resize", 10, by_scales, lower_resize});
  registry.add({"Resize",
                11,
                {{{"X", kResized},
                  {"roi", kFloats, optional},
                  {"scales", {float32}, optional},
                  {"sizes", kInt64, optional}},
                 {{"Y", kResized}},
                 {{"antialias", Kind::integer},
                  {"axes", Kind::integers},
                  {"coordinate_transformation_mode", Kind::string,
                   "half_pixel|half_pixel_symmetric|pytorch_half_pixel|align_corners|asymmetric|tf_half_"
                   "pixel_for_nn|tf_crop_and_resize"},
                  {"cubic_coeff_a", Kind::real},
                  {"exclude_outside", Kind::integer},
                  {"extrapolation_value", Kind::real},
                  {"keep_aspect_ratio_policy", Kind::string, "stretch|not_larger|not_smaller"},
                  {"mode", Kind::string, "nearest|linear|cubic"},
                  {"nearest_mode", Kind::string, "round_prefer_floor|round_prefer_ceil|floor|ceil"}}},
                lower_resize});
}

}  // namespace pumice::onnx::ops
