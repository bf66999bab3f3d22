// Pooling over regions of interest. The size of each region is known only at run time, so the loops are made
// long enough for the largest region.
#include "onnx/ops/sampling.hpp"

namespace pumice::onnx::ops {
namespace {

/// The loop extents that the largest region needs: the maximum of `count(region, axis)` over all regions, for
/// the height and for the width. Each run reads these two numbers back to the host.
Shape most_steps(NodeContext& node, const Expr& regions,
                 const std::function<Expr(const Expr& region, const Expr& axis)>& count) {
  const Tensor most = ir::reduce(
      Reducer::max, {2}, {regions},
      [&](const Indices& axis, const Indices& region) { return cast(int32, count(region[0], axis[0])); });
  Shape steps;
  for (const Expr& each : node.read_back(map_elements(most, [](const Expr& value) { return max(value, 0); })))
    steps.push_back(max(to_index(each), 0));
  return steps;
}

/// Selects `pair[axis]` for an `axis` that is an expression: 0 for the height and 1 for the width.
Expr by_axis(const Expr& axis, const Shape& pair) { return select(equal(axis, 0), pair[0], pair[1]); }

/// Where RoiAlign samples a region along one axis: the region's start, the size of each output bin, and the
/// number of samples in a bin.
struct Samples {
  Expr start;
  Expr bin;
  Expr count;
};

Samples samples_of(const NodeContext& node, const Shape& output, const Expr& region, const Expr& axis) {
  const bool is_centred =
      node.string("coordinate_transformation_mode", node.opset() < 16 ? "" : "half_pixel") == "half_pixel";
  const auto corner = [&](int64_t first) {
    return (widened(node.input(1)({region, first + 1 - axis})) * node.real("spatial_scale", 1)) -
           (is_centred ? 0.5 : 0.0);
  };
  const Expr length = is_centred ? corner(2) - corner(0) : max(corner(2) - corner(0), 1);
  const Expr bin = divide_exactly(length, cast(length.type(), by_axis(axis, output)));
  return {corner(0), bin,
          node.integer("sampling_ratio") > 0 ? node.count("sampling_ratio")
                                             : to_index(expr::apply(Op::ceil, {bin}))};
}

/// In the mode "max", ONNX takes the maximum over the four weighted corner pixels of every sample, and not
/// over the bilinearly interpolated samples.
void lower_roi_align(NodeContext& node) {
  constexpr int64_t kMostSamples = 4096;
  const Tensor& x = node.input(0);
  const Tensor& images = node.input(2);
  require_rank(x, 4, 4);
  require_rank(images, 1, 1);
  const Expr regions = images.size();
  require_shape(node, node.input(1), {regions, 4}, "the input rois");
  check_all(
      node, {regions}, [&](const Indices& at) { return in_range(to_index(images(at)), x.shape()[0]); },
      "a batch index is out of range");
  const Shape output{node.count("output_height"), node.count("output_width")};
  const auto count_of = [&](const Expr& region, const Expr& axis) {
    return samples_of(node, output, region, axis).count;
  };
  const Shape steps = node.integer("sampling_ratio") > 0 ? Shape(2, node.count("sampling_ratio"))
                                                         : most_steps(node, regions, count_of);
  node.require(less_equal(max(steps[0], steps[1]), kMostSamples),
               "a region needs more than {} samples across a bin", kMostSamples);
  const Reducer reducer = node.string("mode", "avg") == "avg" ? Reducer::sum : Reducer::max;
  const Tensor totals = ir::reduce(
      reducer, joined({{regions, x.shape()[1]}, output}), joined({steps, {2, 2}}),
      [&](const Indices& at, const Indices& over) {
        Indices source{to_index(images({at[0]})), at[1]};
        Expr weight = expr::literal(real_type(x.type()), 1);
        Expr is_sample = expr::boolean(true);
        Expr is_outside = expr::boolean(false);
        for (size_t axis = 0; axis < 2; ++axis) {
          const auto [start, bin, count] = samples_of(node, output, at[0], axis);
          const auto real = [&](const Expr& index) { return cast(weight.type(), index); };
          const Expr& size = x.shape()[axis + 2];
          const Expr coordinate = start + (real(at[axis + 2]) * bin) +
                                  divide_exactly((real(over[axis]) + 0.5) * bin, real(count));
          const Tap tap = linear_tap(clamp(coordinate, 0, real(size - 1)), over[axis + 2]);
          source.push_back(min(tap.index, size - 1));
          weight = weight * tap.weight;
          is_outside = is_outside || less(coordinate, -1) || less(real(size), coordinate) || equal(size, 0);
          is_sample = is_sample && less(over[axis], count);
        }
        return select(is_sample, select(is_outside, 0, widened(x(source)) * weight),
                      ir::identity_of(reducer, weight.type()));
      });
  node.set_output(ir::map(totals.shape(), [&](const Indices& at) {
    const Expr count = max(count_of(at[0], 0), 0) * max(count_of(at[0], 1), 0);
    return cast(x.type(),
                select(equal(count, 0), 0,
                       reducer == Reducer::sum ? totals(at) / cast(totals.type(), count) : totals(at)));
  }));
}

void lower_max_roi_pool(NodeContext& node) {
  const Tensor& x = node.input(0);
  const Tensor& rois = node.input(1);
  require_rank(x, 4, 4);
  require_rank(rois, 2, 2);
  const Expr& regions = rois.shape()[0];
  require_shape(node, rois, {regions, 5}, "the input rois");
  check_all(
      node, {regions}, [&](const Indices& at) { return in_range(to_index(rois({at[0], 0})), x.shape()[0]); },
      "a batch index is out of range");
  const std::vector<int64_t> pooled = sizes_attribute(node, "pooled_shape", 2, 1);
  const Shape output(pooled.begin(), pooled.end());
  // Scales a region's corner and rounds it to the nearest integer, with ties away from zero.
  const auto corner = [&](const Expr& region, const Expr& column) {
    const Expr scaled = widened(rois({region, column})) * node.real("spatial_scale", 1);
    return clamp(to_index(scaled + select(less(scaled, 0), expr::literal(scaled.type(), -0.5), 0.5)),
                 -(1 << 20), 1 << 20);
  };
  const auto length = [&](const Expr& region, const Expr& axis) {
    return max(corner(region, 4 - axis) - corner(region, 2 - axis) + 1, 1);
  };
  const Shape steps = most_steps(node, regions, [&](const Expr& region, const Expr& axis) {
    return min((length(region, axis) / by_axis(axis, output)) + 2, max(by_axis(axis, part(x.shape(), 2)), 1));
  });
  const auto bin = [&](const Indices& at, size_t axis) {
    const auto inside = [&](const Expr& offset) {
      return clamp(corner(at[0], 2 - axis) + offset, 0, x.shape()[axis + 2]);
    };
    return std::pair(inside(at[axis + 2] * length(at[0], axis) / output[axis]),
                     inside(ceil_div((at[axis + 2] + 1) * length(at[0], axis), output[axis])));
  };
  const Tensor maxima = ir::reduce(Reducer::max, joined({{regions, x.shape()[1]}, output}), steps,
                                   [&](const Indices& at, const Indices& over) {
                                     const auto [top, bottom] = bin(at, 0);
                                     const auto [left, right] = bin(at, 1);
                                     const Expr element =
                                         x({to_index(rois({at[0], 0})), at[1], min(top + over[0], bottom - 1),
                                            min(left + over[1], right - 1)});
                                     return select(less(top, bottom) && less(left, right), element, 0);
                                   });
  node.set_output(maxima);
}

}  // namespace

void add_regions(Registry& registry) {
  constexpr AttributeRule kScale{"spatial_scale", Kind::real};
  registry.add({"RoiAlign",
                10,
                {{{"X", kFloatT}, {"rois", kFloatT}, {"batch_indices", kInt64}},
                 {{"Y", kFloatT}},
                 {kScale,
                  {"coordinate_transformation_mode", Kind::string, "half_pixel|output_half_pixel"},
                  {"mode", Kind::string, "avg|max"},
                  {"output_height", Kind::integer},
                  {"output_width", Kind::integer},
                  {"sampling_ratio", Kind::integer}}},
                lower_roi_align});
  registry.add({"MaxRoiPool",
                1,
                {{{"X", kFloatT}, {"rois", kFloatT}},
                 {{"Y", kFloatT}},
                 {kScale, {"pooled_shape", Kind::integers, "", required}}},
                lower_max_roi_pool});
}

}  // namespace pumice::onnx::ops
