// The operators of com.microsoft that ONNX Runtime's optimiser writes into diffusion models. Their images are
// channels-last, and are transposed here to channels-first and back. The transposes cost nothing at run time,
// because the compiler chooses memory layouts itself.
#include <algorithm>

#include "onnx/ops/activations.hpp"
#include "onnx/ops/window.hpp"

namespace pumice::onnx::ops {
namespace {

Tensor with_channels_first(const Tensor& x) {
  require_rank(x, 3);
  std::vector<size_t> order = axis_range(0, x.rank());
  std::rotate(order.begin() + 1, order.end() - 1, order.end());
  return transposed(x, order);
}

Tensor with_channels_last(const Tensor& x) {
  std::vector<size_t> order = axis_range(0, x.rank());
  std::rotate(order.begin() + 1, order.begin() + 2, order.end());
  return transposed(x, order);
}

/// NhwcConv is Conv on a channels-last image. Its weights also have their input channels on the last axis.
void lower_nhwc_conv(NodeContext& node) {
  node.set_output(with_channels_last(node.apply(
      "Conv",
      {with_channels_first(node.input(0)), with_channels_first(node.input(1)), optional_input(node, 2)},
      node.node().attributes)));
}

/// Lowers GroupNorm and SkipGroupNorm. SkipGroupNorm first adds its inputs `skip` and `bias` to the image.
void lower_contrib_group_norm(NodeContext& node) {
  const bool is_last = node.flag("channels_last", true);
  const auto taken = [&](const Tensor& x) { return is_last && x.rank() > 2 ? with_channels_first(x) : x; };
  const auto given_back = [&](const Tensor& x) { return is_last ? with_channels_last(x) : x; };
  require_rank(node.input(0), 4, 4);
  Tensor sum = taken(node.input(0));
  const Shape shape = sum.shape();
  const auto add = [&](const Tensor& term) {
    sum = ir::map(shape, [&](const Indices& at) {
      return sum(at) + ir::load_broadcast(node.guards(), term, shape, at);
    });
  };
  if (node.has_input(3)) add(with_trailing_axes(taken(node.input(3)), 4));
  if (node.has_input(4)) add(with_trailing_axes(node.input(4), 3));
  Tensor result =
      node.apply("GroupNormalization", {sum, node.input(1), node.input(2)},
                 {{"num_groups", node.count("groups")}, {"epsilon", node.attribute("epsilon", 1e-5F)}});
  if (node.flag("activation")) result = map_elements(result, [](const Expr& x) { return x * sigmoid(x); });
  node.set_output(given_back(result));
  node.set_output(given_back(sum), 1);
}

}  // namespace

void add_contrib_diffusion(Registry& registry) {
  const std::vector<Parameter> result{{"Y", kFloatT}};
  add_contrib(registry, "NhwcConv",
              {{{"X", kFloatT}, {"W", kFloatT}, {"B", kFloatT, optional}},
               result,
               window_attributes({{"group", Kind::integer}, {"kernel_shape", Kind::integers}})},
              lower_nhwc_conv);
  add_contrib(
      registry, "BiasAdd", {{{"X", kFloatT}, {"bias", kFloatT}, {"skip", kFloatT}}, result},
      [](NodeContext& node) { node.set_output(plus_input(node, plus_input(node, node.input(0), 1), 2)); });
  Signature norm{{{"X", kFloatT}, {"gamma", kFloats.as('M')}, {"beta", kFloats.as('M')}},
                 result,
                 {{"activation", Kind::integer, "0|1", required},
                  {"channels_last", Kind::integer},
                  {"epsilon", Kind::real},
                  {"groups", Kind::integer, "", required}}};
  add_contrib(registry, "GroupNorm", norm, lower_contrib_group_norm);
  norm.inputs.insert(norm.inputs.end(), {{"skip", kFloatT}, {"bias", kFloatT, optional}});
  norm.outputs.push_back({"S", kFloatT, optional});
  add_contrib(registry, "SkipGroupNorm", norm, lower_contrib_group_norm);
}

}  // namespace pumice::onnx::ops
