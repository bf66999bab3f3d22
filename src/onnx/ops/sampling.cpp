// GridSample, which samples an image at coordinates from another tensor, and AffineGrid, which computes such
// coordinates.
#include "onnx/ops/sampling.hpp"

namespace pumice::onnx::ops {
namespace {

/// Converts a whole-numbered float to an index, clamped to +-2^29 so that further arithmetic on the index
/// cannot overflow 32 bits.
Expr clamped_index(const Expr& whole) { return clamp(to_index(whole), -(1 << 29), 1 << 29); }

/// One of the four taps of a cubic interpolation at `coordinate`. `which` counts them from 0 to 3, from the
/// lowest index up.
Tap cubic_tap(const Expr& coordinate, const Expr& which) {
  const Expr distance = abs(coordinate - floor(coordinate) - cast(coordinate.type(), which - 1));
  return {clamped_index(floor(coordinate)) + which - 1, cubic_weight(distance, -0.75)};
}

void lower_grid_sample(NodeContext& node) {
  const Tensor x = as_floats(node.input(0));
  const Tensor& grid = node.input(1);
  require_rank(x, 3);
  require_rank(grid, x.rank(), x.rank());
  const size_t rank = x.rank() - 2;
  const Shape output = part(grid.shape(), 1, rank + 1);
  require_shape(node, grid, joined({{x.shape()[0]}, output, {rank}}), "the grid");
  const std::string mode = node.string("mode", "linear");
  const std::string padding = node.string("padding_mode", "zeros");
  const bool aligns = node.flag("align_corners");
  const ElementType type = real_type(x.type());
  const int64_t taps = mode == "nearest" ? 1 : mode.ends_with("linear") ? 2 : 4;
  const Tensor sums = ir::reduce(
      Reducer::sum, joined({part(x.shape(), 0, 2), output}), Shape(rank, taps),
      [&](const Indices& at, const Indices& which) {
        Indices source = part(at, 0, 2);
        Expr weight = expr::literal(type, 1);
        for (size_t axis = 0; axis < rank; ++axis) {
          const Expr& size = x.shape()[axis + 2];
          const Expr from_start = cast(type, grid(joined({{at[0]}, part(at, 2), {rank - 1 - axis}}))) + 1;
          const Expr coordinate =
              aligns ? from_start * 0.5 * cast(type, size - 1) : ((from_start * cast(type, size)) - 1) * 0.5;
          const Tap tap = taps == 1 ? Tap{clamped_index(round(coordinate)), expr::literal(type, 1)}
                                    : (taps == 2 ? linear_tap : cubic_tap)(coordinate, which[axis]);
          source.push_back(padding == "zeros"    ? tap.index
                           : padding == "border" ? clamp(tap.index, 0, size - 1)
                                                 : reflected(tap.index, size, aligns));
          weight = weight * tap.weight;
        }
        return cast(type, load_or_zero(x, source)) * weight;
      });
  node.set_output(converted(sums, node.input(0).type()));
}

void lower_affine_grid(NodeContext& node) {
  const Tensor& theta = node.input(0);
  const Shape sizes = node.known_sizes(1);
  if (sizes.size() != 4 && sizes.size() != 5) fail<ModelError>("its input size must have 4 or 5 elements");
  const size_t rank = sizes.size() - 2;
  require_shape(node, theta, {sizes[0], rank, rank + 1}, "theta");
  const ElementType type = real_type(theta.type());
  node.set_output(ir::map(joined({{sizes[0]}, part(sizes, 2), {rank}}), [&](const Indices& at) {
    Expr sum = cast(type, theta({at[0], at.back(), rank}));
    for (size_t axis = 0; axis < rank; ++axis) {
      const Expr& size = sizes[axis + 2];
      const Expr doubled =
          node.flag("align_corners") ? (at[axis + 1] * 2) - max(size - 1, 1) : (at[axis + 1] * 2) + 1 - size;
      const Expr coordinate = divide_exactly(
          cast(type, doubled), cast(type, node.flag("align_corners") ? max(size - 1, 1) : size));
      sum = sum + (coordinate * cast(type, theta({at[0], at.back(), rank - 1 - axis})));
    }
    return cast(theta.type(), sum);
  }));
}

}  // namespace

Tap linear_tap(const Expr& coordinate, const Expr& which) {
  const Expr rest = coordinate - floor(coordinate);
  return {clamped_index(floor(coordinate)) + which, select(equal(which, 0), 1 - rest, rest)};
}

Expr cubic_weight(const Expr& distance, double a) {
  const Expr near = (((distance * (a + 2)) - (a + 3)) * distance * distance) + 1;
  const Expr far = (((((distance - 5) * distance) + 8) * distance) - 4) * a;
  return select(less_equal(distance, 1), near, far);
}

Expr reflected(const Expr& index, const Expr& size, bool aligns_corners) {
  const Expr period = max(aligns_corners ? (size - 1) * 2 : size * 2, 1);
  return min(index % period, period - (aligns_corners ? 0 : 1) - (index % period));
}

void add_sampling(Registry& registry) {
  constexpr AttributeRule kAlign{"align_corners", Kind::integer};
  constexpr Types kSampled = (kNumbers | kBoolean).as('T');
  registry.add({"GridSample",
                16,
                {{{"X", kSampled}, {"grid", kFloats}},
                 {{"Y", kSampled}},
                 {kAlign,
                  {"mode", Kind::string, "nearest|linear|cubic|bilinear|bicubic"},
                  {"padding_mode", Kind::string, "zeros|border|reflection"}}},
                lower_grid_sample});
  registry.add({"AffineGrid",
                20,
                {{{"theta", kFloatT}, {"size", kInt64}}, {{"grid", kFloatT}}, {kAlign}},
                lower_affine_grid});
}

}  // namespace pumice::onnx::ops
