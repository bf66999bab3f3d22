// Convolutions, as contractions of the image with the weights.
#include "onnx/ops/window.hpp"

namespace pumice::onnx::ops {
namespace {

/// The indices of one product. The channels count within their group.
struct Point {
  Expr batch;
  Expr group;
  Expr output_channel;
  Indices position;
  Indices tap;
  Expr input_channel;
};

struct Sizes {
  int64_t groups;
  /// These two are for one group.
  Expr input_channels;
  Expr output_channels;
  Shape kernel;
};

/// The weights have the channels of all groups on axis 0, and those of one group on axis 1.
Sizes checked_sizes(NodeContext& node, bool transposed) {
  const Tensor& x = node.input(0);
  const Tensor& weights = node.input(1);
  require_rank(x, 3);
  require_rank(weights, x.rank(), x.rank());
  const int64_t groups = node.count("group");
  node.require(equal(weights.shape()[0] % groups, 0), "its weights do not divide into {} groups", groups);
  Sizes sizes{groups, weights.shape()[1], weights.shape()[0] / groups, part(weights.shape(), 2)};
  if (transposed) std::swap(sizes.input_channels, sizes.output_channels);
  node.require(equal(x.shape()[1], sizes.input_channels * groups), "its weights are for {} input channels",
               expr::example_value(sizes.input_channels * groups));
  if (const std::vector<int64_t> stated = node.integers("kernel_shape"); !stated.empty()) {
    require_shape(node, weights, joined({part(weights.shape(), 0, 2), Shape(stated.begin(), stated.end())}),
                  "by kernel_shape, W");
  }
  return sizes;
}

/// Sums the products, and adds the bias.
void convolve(NodeContext& node, const Sizes& sizes, const Shape& output,
              const std::function<ir::Factors(const Point&)>& factors) {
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
  if (!node.has_input(2)) return;
  const Tensor& bias = node.input(2);
  require_shape(node, bias, {sums.shape()[1]}, "the bias");
  node.set_output(ir::map(sums.shape(), [&](const Indices& at) { return sums(at) + bias({at[1]}); }));
}

void lower_conv(NodeContext& node) {
  const Tensor& x = node.input(0);
  const Sizes sizes = checked_sizes(node, false);
  const Window window = Window::sliding(node, part(x.shape(), 2), sizes.kernel);
  convolve(node, sizes, window.output(), [&](const Point& at) {
    const Expr channel = (at.group * sizes.input_channels) + at.input_channel;
    const Expr filter = (at.group * sizes.output_channels) + at.output_channel;
    return ir::Factors{window.load(x, {at.batch, channel}, at.position, at.tap, 0),
                       node.input(1)(joined({{filter, at.input_channel}, at.tap}))};
  });
}

/// Each output gathers from the inputs whose window covers it.
void lower_conv_transpose(NodeContext& node) {
  const Tensor& x = node.input(0);
  const Sizes sizes = checked_sizes(node, true);
  const Window window = Window::transposed(node, part(x.shape(), 2), sizes.kernel);
  convolve(node, sizes, window.output(), [&](const Point& at) {
    Indices source;
    Expr is_hit = expr::boolean(true);
    for (const WindowAxis& axis : window.axes()) {
      const Expr distance = at.position[source.size()] - axis.source(0, at.tap[source.size()]);
      is_hit = is_hit && equal(distance % axis.stride, 0);
      source.push_back(distance / axis.stride);
    }
    const Expr channel = (at.group * sizes.input_channels) + at.input_channel;
    return ir::Factors{select(is_hit && window.contains(source), x(joined({{at.batch, channel}, source})), 0),
                       node.input(1)(joined({{channel, at.output_channel}, at.tap}))};
  });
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
}

}  // namespace pumice::onnx::ops
