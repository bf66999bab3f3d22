#include "passes/few_channels.hpp"

#include <unordered_set>

#include "expr/walk.hpp"
#include "ir/builder.hpp"
#include "passes/view.hpp"

namespace pumice::passes {
namespace {

using ir::Expr;
using ir::Indices;
using ir::Shape;
using ir::Tensor;

/// y[n, o, pixel...] = the sum of image[n, c, pixel + tap - pad...] * weights[o, c, tap...].
struct PlainConvolution {
  Shape shape;
  Tensor image;
  Tensor weights;
  std::vector<int64_t> pads;

  [[nodiscard]] int64_t taps(size_t axis) const { return weights.shape()[axis + 2].as_int().value(); }
  [[nodiscard]] Expr input_channels() const { return weights.shape()[1]; }

  /// The padding is zero.
  [[nodiscard]] Expr pixel_at(const Expr& batch, const Expr& channel, const Indices& pixel,
                              const Indices& tap) const {
    Indices at{batch, channel};
    Expr is_inside = expr::boolean(true);
    for (size_t i = 0; i < pads.size(); ++i)
      is_inside = is_inside && in_range(at.emplace_back(pixel[i] + tap[i] - pads[i]), image.shape()[i + 2]);
    return select(is_inside, image(at), 0);
  }
};

/// Guesses the parts from the operands, and accepts the guess only if it gives those operands back.
std::optional<PlainConvolution> as_plain_convolution(const Tensor& tensor) {
  const auto* contract = tensor.as<ir::Contract>();
  if (contract == nullptr ||
      (tensor.type() != ElementType::float32 && tensor.type() != ElementType::float16) || tensor.rank() < 3 ||
      contract->extents.size() + 1 != tensor.rank() || contract->right.op() != expr::Op::load)
    return std::nullopt;
  const std::vector<Expr> loads = expr::loads_in(contract->left);
  if (loads.size() != 1 || loads.front().operands().size() != tensor.rank()) return std::nullopt;
  PlainConvolution conv{tensor.shape(), Tensor::read_by(loads.front()), Tensor::read_by(contract->right), {}};
  const Indices at = ir::axes_of(conv.shape);
  const Indices over = ir::axes_of(contract->extents, at.size());
  const Indices pixel(at.begin() + 2, at.end());
  const Indices tap(over.begin(), over.end() - 1);
  Shape filters{conv.shape[1], contract->extents.back()};
  filters.insert(filters.end(), contract->extents.begin(), contract->extents.end() - 1);
  if (conv.weights.shape() != filters || !conv.weights.size().as_int() || !is_float_weight(conv.weights))
    return std::nullopt;
  for (size_t i = 0; i < pixel.size(); ++i)
    conv.pads.push_back((pixel[i] + tap[i] - loads.front()[i + 2]).as_int().value_or(0));
  const bool is_right = conv.pixel_at(at[0], over.back(), pixel, tap) == contract->left &&
                        conv.weights(ir::joined({{at[1], over.back()}, tap})) == contract->right;
  return is_right ? std::optional(conv) : std::nullopt;
}

/// Returns nothing unless the convolution gains from it.
std::optional<Tensor> as_shifted_sums(const PlainConvolution& conv) {
  constexpr int64_t kVector = 4;
  // With fewer channels the partial sums would be larger than the image, and with fewer pixels the second
  // dispatch would take longer than it saves.
  constexpr int64_t kFewestInputChannels = 16;
  constexpr int64_t kFewestPixels = 4096;
  constexpr int64_t kMostPartialSums = int64_t{1} << 26;
  const size_t last = conv.pads.size() - 1;
  const int64_t taps = conv.taps(last);
  const int64_t outputs = conv.shape[1].as_int().value();
  if (taps == 1 || outputs == 0 || outputs > kVector || conv.input_channels().as_int() < kFewestInputChannels)
    return std::nullopt;

  // [batch, pixel..., tap, channel], padded so that the columns are whole vectors.
  Shape shape = conv.shape;
  shape.erase(shape.begin() + 1);
  shape.back() = shape.back() + taps - 1;
  const int64_t pixels = example_value(expr::product(shape));
  shape.insert(shape.end(),
               {outputs == 1 ? expr::round_up(taps, kVector) : taps, outputs == 1 ? 1 : kVector});
  if (pixels < kFewestPixels || example_value(expr::product(shape)) > kMostPartialSums) return std::nullopt;
  Shape extents(conv.weights.shape().begin() + 2, conv.weights.shape().end());
  extents.back() = conv.input_channels();
  const Tensor partial = ir::contract(shape, extents, [&](const Indices& at, const Indices& over) {
    const Indices other_taps(over.begin(), over.end() - 1);
    const Expr& tap = at[at.size() - 2];
    const Expr weight = conv.weights(ir::joined({{at.back(), over.back()}, other_taps, {tap}}));
    return ir::Factors{
        conv.pixel_at(at[0], over.back(), {at.begin() + 1, at.end() - 2}, ir::joined({other_taps, {0}})),
        select(less(tap, taps) && less(at.back(), outputs), weight, 0)};
  });
  return ir::reduce(ir::Reducer::sum, conv.shape, {taps}, [&](const Indices& at, const Indices& over) {
    return partial(
        ir::joined({{at[0]}, {at.begin() + 2, at.end() - 1}, {at.back() + over[0], over[0], at[1]}}));
  });
}

}  // namespace

ir::Graph with_taps_as_columns(const ir::Graph& graph) {
  const std::unordered_set<Tensor> kept(graph.kept_float32.begin(), graph.kept_float32.end());
  return ir::rebuild(graph, [&](const Tensor& original, const ir::Replacements& so_far) {
    Tensor direct = ir::rebuilt(original, so_far);
    const std::optional<PlainConvolution> conv =
        kept.contains(original) ? std::nullopt : as_plain_convolution(direct);
    const std::optional<Tensor> cheaper = conv ? as_shifted_sums(*conv) : std::nullopt;
    return cheaper ? cheaper->with_origin(direct.origin()) : direct;
  });
}

}  // namespace pumice::passes
