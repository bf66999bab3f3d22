// CausalConvWithState: a depthwise convolution along the tokens, which carries its last inputs to the next
// run.
#include "onnx/ops/activations.hpp"
#include "onnx/ops/attention.hpp"
#include "onnx/ops/state_window.hpp"

namespace pumice::onnx::ops {
namespace {

void lower_causal_conv(NodeContext& node) {
  const Tensor& given = node.input(0);
  const Tensor& weights = node.input(1);
  const bool is_channels_last = node.flag("channels_last");
  require_rank(given, 3, is_channels_last ? SIZE_MAX : 3);
  require_rank(weights, 3, 3);
  // The convolution works on [batch, channel, token]. A channels-last tensor may have several channel axes.
  const size_t token_axis = is_channels_last ? 1 : 2;
  const Expr channels = is_channels_last ? expr::product(part(given.shape(), 2)) : given.shape()[1];
  const auto channels_first = [&](const Tensor& x) {
    return is_channels_last ? transposed(ir::reshape(x, {x.shape()[0], x.shape()[1], channels}), {0, 2, 1})
                            : x;
  };
  const auto as_given = [&](const Tensor& x) {
    return is_channels_last ? ir::reshape(transposed(x, {0, 2, 1}), replaced(given.shape(), 1, x.shape()[2]))
                            : x;
  };

  const Tensor x = channels_first(given);
  const Expr& tokens = x.shape()[2];
  const Expr& taps = weights.shape()[2];
  require_shape(node, weights, {channels, 1, taps}, "the input weight");
  node.require(less(0, taps), "its kernel is empty");
  if (node.has_input(2)) require_shape(node, node.input(2), {channels}, "the input bias");
  const int64_t dilation = node.count("dilation");
  const Expr carried = max(taps - 1, 0) * dilation;
  const Shape state_shape = replaced(given.shape(), token_axis, carried);

  const Tensor samples = after_past(node, channels_first(past_state(node, 3, state_shape)), x);
  const Tensor sums = ir::reduce(Reducer::sum, x.shape(), {taps}, [&](const Indices& at, const Indices& tap) {
    return widened(samples(replaced(at, 2, at[2] + (tap[0] * dilation)))) *
           widened(weights({at[1], 0, tap[0]}));
  });
  node.set_output(as_given(ir::map(x.shape(), [&](const Indices& at) {
    const Expr sum = node.has_input(2) ? sums(at) + widened(node.input(2)({at[1]})) : sums(at);
    return cast(x.type(), node.string("activation", "none") == "none" ? sum : sum * sigmoid(sum));
  })));
  const auto state_after = [&, all = as_given(samples)](const Expr& token, const Indices& at) {
    return all(replaced(at, token_axis, at[token_axis] + token + 1));
  };
  node.set_output(node.flag("state_window") ? window_of_states(node, state_shape, tokens, state_after)
                                            : as_given(features(samples, tokens, carried)),
                  1);
}

}  // namespace

void add_causal_convolution(Registry& registry) {
  constexpr Types kActivation = Types{bfloat16, float16, float32}.as('T');
  Signature signature{{{"input", kActivation},
                       {"weight", kActivation},
                       {"bias", kActivation, optional},
                       {"past_state", kActivation, optional}},
                      {{"output", kActivation}, {"present_state", kActivation}},
                      {{"activation", Kind::string, "none|silu|swish"}, {"dilation", Kind::integer}}};
  registry.add({"CausalConvWithState", 27, signature, lower_causal_conv});
  signature.attributes.insert(signature.attributes.end(), {kStateWindow,
                                                           {"channels_last", Kind::integer, "0|1"},
                                                           {"input_channel_offset", Kind::integer, "0"},
                                                           {"input_channels", Kind::integer, "0"},
                                                           {"ndim", Kind::integer, "1"},
                                                           {"state_channels_last", Kind::integer, "-1"},
                                                           {"state_length", Kind::integer, "0"},
                                                           {"state_update_capacity", Kind::integer, "0"}});
  add_contrib(registry, "CausalConvWithState", signature, lower_causal_conv);
}

}  // namespace pumice::onnx::ops
