// MoE and QMoE of the domain com.microsoft: mixtures of experts, in which each token passes through the few
// feed-forward networks that a router chooses for it.
#include "onnx/ops/activations.hpp"
#include "onnx/ops/expert_routing.hpp"
#include "onnx/ops/expert_weights.hpp"

namespace pumice::onnx::ops {
namespace {

/// Applies each row's expert. `input` gives element `k` of a row. The result is [row..., column].
Tensor through_layer(const ExpertRows& rows, const ExpertLayer& layer,
                     const std::function<Expr(const Indices& row, const Expr& k)>& input) {
  Tensor sums = ir::contract(
      joined({rows.shape, {layer.columns}}), {layer.depth}, [&](const Indices& at, const Indices& k) {
        const Indices row = part(at, 0, 2);
        const Expr x = input(row, k[0]);
        return ir::Factors{x, cast(x.type(), layer.weight({rows.expert_of(row), at[2], k[0]}))};
      });
  if (!layer.bias) return sums;
  return ir::map(sums.shape(), [&](const Indices& at) {
    return sums(at) + (*layer.bias)({rows.expert_of(part(at, 0, 2)), at[2]});
  });
}

Expr expert_swiglu(const NodeContext& node, Expr gate, Expr up) {
  const auto swish = [&](const Expr& x) { return x * sigmoid(x * node.real("activation_alpha", 1)); };
  if (node.has_attribute("swiglu_limit")) {
    const double limit = node.real("swiglu_limit");
    gate = node.flag("swiglu_limit_after_activation") ? min(swish(gate), limit) : swish(min(gate, limit));
    up = clamp(up, -limit, limit);
  } else {
    gate = swish(gate);
  }
  return gate * (up + node.real("activation_beta"));
}

/// `up` is the second projection of a gated network.
Expr expert_activation(const NodeContext& node, const Expr& x, const std::optional<Expr>& up) {
  const std::string name = node.string("activation_type", "relu");
  if (name == "swiglu") return expert_swiglu(node, x, up.value());
  Expr y = x;
  if (name == "relu") y = max(x, 0);
  if (name == "relu2") y = max(x, 0) * max(x, 0);
  if (name == "silu") y = x * sigmoid(x);
  if (name == "gelu" || name == "geglu") y = gelu(x, true);
  return up ? y * *up : y;
}

/// Whether fc1 holds the gate and the up projection together. Early exports of gpt-oss interleave the two
/// without saying so in swiglu_fusion, and are told apart by having no fc3.
bool has_fused_gate(const NodeContext& node, bool has_up_layer) {
  const std::string activation = node.string("activation_type", "relu");
  const bool is_gated = activation.ends_with("glu");
  const bool says_fused = node.integer("swiglu_fusion") != 0;
  if (has_up_layer && is_gated && says_fused)
    fail<ModelError>("its swiglu_fusion puts both projections in fc1, but it also has fc3");
  if (activation == "geglu" && !says_fused)
    fail<ModelError>("its activation_type geglu needs a swiglu_fusion of 1 or 2");
  if (activation != "swiglu" && node.flag("swiglu_limit_after_activation"))
    fail<ModelError>("its swiglu_limit_after_activation needs the activation_type swiglu");
  return is_gated && !has_up_layer;
}

void lower_experts(NodeContext& node, bool is_quantized) {
  const Tensor& given = node.input(0);
  const Tensor& logits = node.input(1);
  require_rank(given, 2, 3);
  require_rank(logits, 2, 2);
  const Expr& hidden = given.shape().back();
  const Tensor tokens = ir::reshape(given, {expr::product(part(given.shape(), 0, given.rank() - 1)), hidden});
  const Shape routed_shape{tokens.shape()[0], logits.shape()[1]};
  require_shape(node, logits, routed_shape, "the input router_probs");

  const bool is_fused = has_fused_gate(node, node.has_input(is_quantized ? 8 : 6));
  const ExpertSizes sizes{logits.shape()[1], hidden, is_fused ? 2 : 1};
  const ExpertLayers layers =
      is_quantized ? quantized_expert_layers(node, sizes) : float_expert_layers(node, sizes);
  const Routing routing = routed(node, ir::reshape(logits, routed_shape), optional_input(node, 14));
  const ExpertRows rows = rows_for(node, routing);

  const auto token_in = [&](const Indices& row, const Expr& k) { return tokens({rows.token_of(row), k}); };
  const Tensor first = through_layer(rows, layers.first, token_in);
  const std::optional<Tensor> up =
      layers.up ? std::optional(through_layer(rows, *layers.up, token_in)) : std::nullopt;
  const Expr& inner = layers.down.depth;
  const Tensor activated = ir::map(joined({rows.shape, {inner}}), [&](const Indices& at) {
    if (!is_fused) return expert_activation(node, first(at), up ? std::optional((*up)(at)) : std::nullopt);
    const auto column = [&](const Expr& index) { return first(replaced(at, 2, index)); };
    return node.integer("swiglu_fusion") == 2
               ? expert_activation(node, column(at[2]), column(at[2] + inner))
               : expert_activation(node, column(at[2] * 2), column((at[2] * 2) + 1));
  });
  const Tensor results = through_layer(
      rows, layers.down, [&](const Indices& row, const Expr& k) { return activated(joined({row, {k}})); });

  const Tensor mixed =
      ir::reduce(Reducer::sum, tokens.shape(), {routing.shares.shape()[1]},
                 [&](const Indices& at, const Indices& choice) {
                   return cast(float32, results(joined({rows.row_of(at[0], choice[0]), {at[1]}}))) *
                          routing.shares({at[0], choice[0]});
                 });
  node.set_output(ir::reshape(converted(mixed, given.type()), given.shape()));
}

}  // namespace

void add_experts(Registry& registry) {
  constexpr Types kReals{float32, float16, bfloat16};
  constexpr Types kRealT = kReals.as('T');
  std::vector<AttributeRule> attributes{
      {"activation_alpha", Kind::real},
      {"activation_beta", Kind::real},
      {"activation_type", Kind::string, "relu|relu2|gelu|silu|swiglu|geglu|identity"},
      {"k", Kind::integer},
      {"normalize_routing_weights", Kind::integer, "0|1"},
      {"swiglu_fusion", Kind::integer, "0|1|2"},
      {"swiglu_limit", Kind::real},
      {"swiglu_limit_after_activation", Kind::integer, "0|1"},
      {"use_sparse_mixer", Kind::integer, "0|1"}};
  add_contrib(registry, "MoE",
              {{{"input", kRealT},
                {"router_probs", kRealT},
                {"fc1_experts_weights", kRealT},
                {"fc1_experts_bias", kRealT, optional},
                {"fc2_experts_weights", kRealT},
                {"fc2_experts_bias", kRealT, optional},
                {"fc3_experts_weights", kRealT, optional},
                {"fc3_experts_bias", kRealT, optional}},
               {{"output", kRealT}},
               attributes},
              [](NodeContext& node) { lower_experts(node, false); });

  constexpr Types kWeights = Types{uint8, float8e4m3fn}.as('W');
  constexpr Types kScales = kReals | Types{float8e8m0, float8e4m3fn};
  constexpr std::string_view kBits = "2|3|4|8";
  attributes.insert(attributes.end(),
                    // accuracy_level permits a lower precision but does not require it, so it is ignored.
                    {{"accuracy_level", Kind::integer},
                     {"block_size", Kind::integer},
                     {"expert_weight_bits", Kind::integer, kBits},
                     {"fc1_expert_weight_bits", Kind::integer, kBits},
                     {"fc2_expert_weight_bits", Kind::integer, kBits},
                     {"fc3_expert_weight_bits", Kind::integer, kBits},
                     {"quant_type", Kind::string, "int|fp4|nvfp4|fp8"},
                     {"weights_prepacked", Kind::integer, "-1|0|1"}});
  add_contrib(registry, "QMoE",
              {{{"input", kRealT},
                {"router_probs", kRealT},
                {"fc1_experts_weights", kWeights},
                {"fc1_scales", kScales, optional},
                {"fc1_experts_bias", kRealT, optional},
                {"fc2_experts_weights", kWeights},
                {"fc2_scales", kScales, optional},
                {"fc2_experts_bias", kRealT, optional},
                {"fc3_experts_weights", kWeights, optional},
                {"fc3_scales", kScales, optional},
                {"fc3_experts_bias", kRealT, optional},
                {"fc1_zero_points", {uint8}, optional},
                {"fc2_zero_points", {uint8}, optional},
                {"fc3_zero_points", {uint8}, optional},
                {"router_weights", kRealT, optional},
                {"fc1_global_scale", {float32}, optional},
                {"fc2_global_scale", {float32}, optional},
                {"fc1_act_scale", {float32}, optional},
                {"fc2_act_scale", {float32}, optional},
                {"fc1_act_block_scale", kScales, optional},
                {"fc2_act_block_scale", kScales, optional}},
               {{"output", kRealT}},
               attributes},
              [](NodeContext& node) { lower_experts(node, true); });
}

}  // namespace pumice::onnx::ops
