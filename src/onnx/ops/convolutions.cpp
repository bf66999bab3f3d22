// Convolutions, which are lowered to contractions of the image with the weights. Also Col2Im, which is like a
// transposed convolution without weights.
#include "onnx/ops/sampling.hpp"
#include "onnx/ops/window.hpp"

namespace pumice::onnx::ops {
namespace {

/// The indices of one multiplication in a convolution. `position` is the output pixel and `tap` is the
/// position in the filter. Both channel indices count from the start of their group.
struct Point {
  Expr batch;
  Expr group;
  Expr output_channel;
  Indices position;
  Indices tap;
  Expr input_channel;
};

struct ConvolutionSizes {
  int64_t groups;
  /// `input_channels` and `output_channels` are the numbers of channels in one group.
  Expr input_channels;
  Expr output_channels;
  Shape kernel;
};

/// Checks the shapes of the image and the weights against each other, and returns the convolution's sizes.
/// Axis 0 of the weights spans the channels of all groups, and axis 1 the channels of one group. Axis 0 holds
/// the output channels, or the input channels if the convolution is `transposed`.
ConvolutionSizes checked_sizes(NodeContext& node, bool transposed) {
  const Tensor& x = node.input(0);
  const Tensor& weights = node.input(1);
  require_rank(x, 3);
  require_rank(weights, x.rank(), x.rank());
  const int64_t groups = node.count("group");
  node.require(equal(weights.shape()[0] % groups, 0), "its weights do not divide into {} groups", groups);
  ConvolutionSizes sizes{groups, weights.shape()[1], weights.shape()[0] / groups, part(weights.shape(), 2)};
  if (transposed) std::swap(sizes.input_channels, sizes.output_channels);
  node.require(equal(x.shape()[1], sizes.input_channels * groups), "its weights are for {} input channels",
               expr::example_value(sizes.input_channels * groups));
  if (const std::vector<int64_t> stated = node.integers("kernel_shape"); !stated.empty()) {
    require_shape(node, weights, joined({part(weights.shape(), 0, 2), Shape(stated.begin(), stated.end())}),
                  "by kernel_shape, W");
  }
  return sizes;
}

/// Sets the node's output to a convolution with the spatial shape `output`, plus the bias if the node has
/// one. The callback `factors` gives the image element and the weight to multiply at each point.
void convolve(NodeContext& node, const ConvolutionSizes& sizes, const Shape& output,
              const std::function<ir::Factors(const Point&)>& factors, size_t bias_position = 2) {
  const Expr& batch = node.input(0).shape()[0];
  const bool is_grouped = sizes.groups > 1;
  const Shape channels =
      is_grouped ? Shape{sizes.groups, sizes.output_channels} : Shape{sizes.output_channels};
  const Tensor grouped =
      ir::contract(joined({{batch}, channels, output}), joined({sizes.kernel, {sizes.input_channels}}),
                   [&](const Indices& at, const Indices& over) {
                     return factors({.batch = at[0],
                                     .group = is_grouped ? at[1] : 0,
                                     .output_channel = at[channels.size()],
                                     .position = part(at, channels.size() + 1),
                                     .tap = part(over, 0, output.size()),
                                     .input_channel = over.back()});
                   });
  const Tensor sums = ir::reshape(grouped, joined({{batch, expr::product(channels)}, output}));
  node.set_output(sums);
  if (!node.has_input(bias_position)) return;
  const Tensor& bias = node.input(bias_position);
  require_shape(node, bias, {sums.shape()[1]}, "the bias");
  node.set_output(ir::map(sums.shape(), [&](const Indices& at) { return sums(at) + bias({at[1]}); }));
}

void lower_conv(NodeContext& node) {
  const Tensor& x = node.input(0);
  const ConvolutionSizes sizes = checked_sizes(node, false);
  const Window window = Window::sliding(node, part(x.shape(), 2), sizes.kernel);
  convolve(node, sizes, window.output(), [&](const Point& at) {
    const Expr channel = (at.group * sizes.input_channels) + at.input_channel;
    const Expr filter = (at.group * sizes.output_channels) + at.output_channel;
    return ir::Factors{window.load(x, {at.batch, channel}, at.position, at.tap, 0),
                       node.input(1)(joined({{filter, at.input_channel}, at.tap}))};
  });
}

/// Lowers ConvTranspose as a gather and not a scatter: each output element sums over the input elements whose
/// window covers it.
void lower_conv_transpose(NodeContext& node) {
  const Tensor& x = node.input(0);
  const ConvolutionSizes sizes = checked_sizes(node, true);
  const Window window = Window::transposed(node, part(x.shape(), 2), sizes.kernel);
  convolve(node, sizes, window.output(), [&](const Point& at) {
    const auto [source, exists] = window.position_of(at.position, at.tap, part(x.shape(), 2));
    const Expr channel = (at.group * sizes.input_channels) + at.input_channel;
    return ir::Factors{select(exists, x(joined({{at.batch, channel}, source})), 0),
                       node.input(1)(joined({{channel, at.output_channel}, at.tap}))};
  });
}

/// Samples the image for DeformConv. Each tap (position in the filter) is moved by its offset, read with
/// linear interpolation, and multiplied by its mask. The result has the shape [batch, channel, output...,
/// tap].
Tensor deformed_taps(NodeContext& node, const Window& window, const Shape& kernel) {
  const Tensor& x = node.input(0);
  const Tensor& offsets = node.input(2);
  const int64_t groups = node.count("offset_group");
  const Expr taps = expr::product(kernel);
  node.require(equal(x.shape()[1] % groups, 0), "the channels do not divide into {} offset groups", groups);
  require_shape(node, offsets, joined({{x.shape()[0], taps * groups * kernel.size()}, window.output()}),
                "the input offset");
  if (node.has_input(4))
    require_shape(node, node.input(4), joined({{x.shape()[0], taps * groups}, window.output()}),
                  "the input mask");
  const Shape shape = joined({part(x.shape(), 0, 2), window.output(), {taps}});
  return ir::reduce(
      Reducer::sum, shape, Shape(kernel.size(), 2), [&](const Indices& at, const Indices& corner) {
        const Indices position = part(at, 2, at.size() - 1);
        const Expr entry = (at[1] / (x.shape()[1] / groups) * taps) + at.back();
        Indices source = window.source(position, ir::unflatten(at.back(), kernel));
        Expr weight = node.has_input(4) ? node.input(4)(joined({{at[0], entry}, position}))
                                        : expr::literal(x.type(), 1);
        for (size_t axis = 0; axis < kernel.size(); ++axis) {
          const Tap tap =
              linear_tap(offsets(joined({{at[0], (entry * kernel.size()) + axis}, position})), corner[axis]);
          source[axis] = source[axis] + tap.index;
          weight = weight * tap.weight;
        }
        return select(window.contains(source), x(joined({part(at, 0, 2), source})) * weight, 0);
      });
}

void lower_deform_conv(NodeContext& node) {
  const ConvolutionSizes sizes = checked_sizes(node, false);
  const Window window = Window::sliding(node, part(node.input(0).shape(), 2), sizes.kernel);
  const Tensor taps = deformed_taps(node, window, sizes.kernel);
  const auto factors = [&](const Point& at) {
    const Expr channel = (at.group * sizes.input_channels) + at.input_channel;
    const Expr filter = (at.group * sizes.output_channels) + at.output_channel;
    return ir::Factors{taps(joined({{at.batch, channel}, at.position, {ir::flatten(at.tap, sizes.kernel)}})),
                       node.input(1)(joined({{filter, at.input_channel}, at.tap}))};
  };
  convolve(node, sizes, window.output(), factors, 3);
}

void lower_columns_to_image(NodeContext& node) {
  const Tensor& x = node.input(0);
  require_rank(x, 3, 3);
  const Shape image = node.known_sizes(1);
  const Shape block = node.known_sizes(2);
  require_count(block.size(), image.size(), "block_shape");
  const Window window = Window::sliding(node, image, block);
  const Expr taps = expr::product(block);
  const Expr channels = x.shape()[1] / taps;
  require_shape(node, x, {x.shape()[0], channels * taps, expr::product(window.output())}, "the input");
  const Tensor sums = ir::reduce(
      Reducer::sum, joined({{x.shape()[0], channels}, image}), block,
      [&](const Indices& at, const Indices& tap) {
        const auto [position, exists] = window.position_of(part(at, 2), tap, window.output());
        const Expr element =
            x({at[0], (at[1] * taps) + ir::flatten(tap, block), ir::flatten(position, window.output())});
        return select(exists, x.type() == boolean ? cast(int32, element) : element, 0);
      });
  node.set_output(converted(sums, x.type()));
}

}  // namespace

void add_convolutions(Registry& registry) {
  Signature signature{{{"X", kFloatT}, {"W", kFloatT}, {"B", kFloatT, optional}},
                      {{"Y", kFloatT}},
                      window_attributes({{"group", Kind::integer}, {"kernel_shape", Kind::integers}})};
  registry.add({"Conv", 1, signature, lower_conv});
  signature.attributes.push_back({"output_padding", Kind::integers});
  signature.attributes.push_back({"output_shape", Kind::integers});
  registry.add({"ConvTranspose", 1, signature, lower_conv_transpose});
  registry.add(
      {"DeformConv",
       19,
       {{{"X", kFloatT},
         {"W", kFloatT},
         {"offset", kFloatT},
         {"B", kFloatT, optional},
         {"mask", kFloatT, optional}},
        {{"Y", kFloatT}},
        window_attributes(
            {{"group", Kind::integer}, {"kernel_shape", Kind::integers}, {"offset_group", Kind::integer}})},
       lower_deform_conv});
  constexpr Types kSummed = (kNumbers | kBoolean).as('T');
  registry.add({"Col2Im",
                18,
                {{{"input", kSummed}, {"image_shape", kInt64}, {"block_shape", kInt64}},
                 {{"output", kSummed}},
                 window_attributes({})},
                lower_columns_to_image});
}

}  // namespace pumice::onnx::ops
