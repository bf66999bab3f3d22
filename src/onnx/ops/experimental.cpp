// Operators that ONNX had as experiments until opset 9. Old published models have them, and ONNX Runtime
// still runs them.
#include "onnx/ops/activations.hpp"

namespace pumice::onnx::ops {
namespace {

void lower_image_scaler(NodeContext& node) {
  const Tensor& x = node.input(0);
  require_rank(x, 4);
  const auto bias = node.attribute<std::vector<float>>("bias");
  const Tensor biases = ir::constant(Value({std::ssize(bias)}, bias));
  if (!bias.empty()) require_shape(node, biases, {x.shape()[1]}, "its bias");
  node.set_output(ir::map(x.shape(), [&](const Indices& at) {
    const Expr scaled = x(at) * node.real("scale", 1);
    return bias.empty() ? scaled : scaled + cast(x.type(), biases({at[1]}));
  }));
}

/// The attribute `border` holds the left, top, right and bottom margins. If the attribute `scale` is given,
/// it holds the height and width of the result, and the right and bottom margins are ignored.
void lower_crop(NodeContext& node) {
  const Tensor& x = node.input(0);
  require_rank(x, 4, 4);
  const std::vector<int64_t> border = sizes_attribute(node, "border", 4, 0);
  const std::vector<int64_t> scale = sizes_attribute(node, "scale", 2, 0);
  const Indices origin{0, 0, border[1], border[0]};
  Shape shape = x.shape();
  for (const size_t axis : {2, 3}) {
    const Expr available = x.shape()[axis] - origin[axis];
    const Expr size = node.integers("scale").empty() ? available - border[5 - axis] : scale[axis - 2];
    node.require(in_range(size, available + 1), "its crop does not fit the image");
    shape[axis] = max(size, 0);
  }
  node.set_output(ir::map(
      shape, [&](const Indices& at) { return x({at[0], at[1], at[2] + origin[2], at[3] + origin[3]}); }));
}

}  // namespace

void add_experimental(Registry& registry) {
  const auto add = [&](const char* name, Signature signature, std::function<void(NodeContext&)> lower) {
    registry.add({.name = name, .signature = std::move(signature), .lower = std::move(lower), .newest = 9});
  };
  const auto add_function = [&](const char* name, Presence presence,
                                Expr (*function)(const Expr& x, double alpha, double beta)) {
    add(name,
        unary_signature(kFloats, {{"alpha", Kind::real, "", presence}, {"beta", Kind::real, "", presence}}),
        [function](NodeContext& node) {
          node.set_output(map_elements(node.input(0), [&](const Expr& x) {
            return function(x, node.real("alpha", 1), node.real("beta"));
          }));
        });
  };
  add_function("Affine", optional, activation_named("Affine").function);
  add_function("ScaledTanh", required, activation_named("ScaledTanh").function);
  add_function("ParametricSoftplus", required,
               [](const Expr& x, double alpha, double beta) { return softplus(x * beta) * alpha; });
  add("Scale", unary_signature(kFloats, {{"scale", Kind::real}}), [](NodeContext& node) {
    node.set_output(map_elements(node.input(0), [&](const Expr& x) { return x * node.real("scale", 1); }));
  });
  add("ImageScaler", unary_signature(kFloats, {{"bias", Kind::reals}, {"scale", Kind::real}}),
      lower_image_scaler);
  add("Crop", unary_signature(kFloats, {{"border", Kind::integers, "", required}, {"scale", Kind::integers}}),
      lower_crop);
  add("DynamicSlice",
      {{{"data", kAnyT}, {"starts", kIndexTypes}, {"ends", kIndexTypes}, {"axes", kIndexTypes, optional}},
       {{"output", kAnyT}}},
      lower_as("Slice"));
}

}  // namespace pumice::onnx::ops
