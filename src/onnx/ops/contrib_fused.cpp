// The fused operators that ONNX Runtime's optimiser writes, in the domain com.microsoft. Each is lowered as
// the sequence of standard operators that it was fused from.
#include <algorithm>

#include "onnx/ops/activations.hpp"
#include "onnx/ops/rows.hpp"
#include "onnx/ops/window.hpp"

namespace pumice::onnx::ops {
namespace {

constexpr Types kInt32{int32};
constexpr float kContribEpsilon = 1e-12F;

Tensor activated(NodeContext& node, const Tensor& x, const std::vector<float>& parameters) {
  const std::string name = node.string("activation", "");
  if (name.empty()) return x;
  if (name == "Clip") {
    require_count(parameters.size(), 2, "activation_params");
    return map_elements(
        x, [&](const Expr& value) { return clamp(value, double{parameters[0]}, double{parameters[1]}); });
  }
  if (name == "Selu" || name == "HardSwish") {
    std::vector<Attribute> attributes;
    if (!parameters.empty()) attributes.push_back({"alpha", parameters[0]});
    if (node.has_attribute("activation_gamma"))
      attributes.push_back({"gamma", node.attribute<float>("activation_gamma")});
    return node.apply(name, {x}, attributes);
  }
  Activation activation = activation_named(name);
  if (!parameters.empty()) activation.alpha = parameters[0];
  activation.beta =
      parameters.size() > 1 ? parameters[1] : node.attribute("activation_beta", activation.beta);
  return map_elements(x, activation);
}

void lower_fused_conv(NodeContext& node) {
  const Tensor sums =
      node.apply("Conv", {node.input(0), node.input(1), optional_input(node, 2)}, node.node().attributes);
  node.set_output(
      activated(node, plus_input(node, sums, 3), node.attribute<std::vector<float>>("activation_params")));
}

void lower_fused_gemm(NodeContext& node) {
  const Tensor sums =
      node.apply("Gemm", {node.input(0), node.input(1), optional_input(node, 2)}, node.node().attributes);
  std::vector<float> parameters;
  if (node.has_attribute("activation_alpha")) parameters.push_back(node.attribute<float>("activation_alpha"));
  node.set_output(activated(node, sums, parameters));
}

/// Applies FusedMatMul's transposes to one operand. `moves_batch` first moves axis 0 to just before the last
/// axis, and `transposes` then swaps the last two axes.
Tensor oriented(const Tensor& x, bool transposes, bool moves_batch) {
  if (x.rank() < 2) return x;
  std::vector<size_t> order = axis_range(0, x.rank());
  if (moves_batch) std::rotate(order.begin(), order.begin() + 1, order.end() - 1);
  if (transposes) std::swap(order[x.rank() - 2], order.back());
  return transposed(x, order);
}

void lower_fused_matmul(NodeContext& node) {
  const Tensor product =
      node.apply("MatMul", {oriented(node.input(0), node.flag("transA"), node.flag("transBatchA")),
                            oriented(node.input(1), node.flag("transB"), node.flag("transBatchB"))});
  node.set_output(map_elements(product, [&](const Expr& sum) { return sum * node.real("alpha", 1); }));
}

template <bool by_tanh>
void lower_gelu(NodeContext& node) {
  node.set_output(
      map_elements(plus_input(node, node.input(0), 1), [](const Expr& x) { return gelu(x, by_tanh); }));
}

void lower_quick_gelu(NodeContext& node) {
  node.set_output(map_elements(node.input(0),
                               [&](const Expr& x) { return x * sigmoid(x * node.real("alpha", 1.702F)); }));
}

void lower_bias_split_gelu(NodeContext& node) {
  const Tensor x = plus_input(node, node.input(0), 1);
  require_rank(x, 1);
  const size_t last = x.rank() - 1;
  node.require(equal(x.shape()[last] % 2, 0), "its last axis is odd");
  const Expr half = x.shape()[last] / 2;
  node.set_output(ir::map(replaced(x.shape(), last, half), [&](const Indices& at) {
    return x(at) * gelu(x(replaced(at, last, at[last] + half)), false);
  }));
}

Tensor normalized(NodeContext& node, const char* op_type, OptionalTensors inputs) {
  return node.apply(op_type, std::move(inputs), {{"epsilon", node.attribute("epsilon", kContribEpsilon)}});
}

template <bool is_simplified>
void lower_skip_norm(NodeContext& node) {
  const Tensor sum = plus_input(node, plus_input(node, node.input(0), 1), is_simplified ? 3 : 4);
  node.set_output(
      is_simplified ? normalized(node, "RMSNormalization", {sum, node.input(2)})
                    : normalized(node, "LayerNormalization", {sum, node.input(2), optional_input(node, 3)}));
  node.set_output(sum, 3);
  if (!has_output(node, 1) && !has_output(node, 2)) return;
  const Rows rows(sum.shape(), {sum.rank() - 1});
  const auto element = [&](const Indices& at) { return cast(float32, sum(at)); };
  const Tensor mean =
      rows.mean([&](const Indices& at) { return is_simplified ? expr::literal(float32, 0) : element(at); });
  const Tensor variance =
      rows.mean([&](const Indices& at) { return pow(element(at) - mean(rows.row_of(at)), 2); });
  node.set_output(mean, 1);
  node.set_output(
      map_elements(variance,
                   [&](const Expr& x) { return 1 / sqrt(x + node.real("epsilon", kContribEpsilon)); }),
      2);
}

void lower_embed_norm(NodeContext& node) {
  const Tensor& ids = node.input(0);
  require_rank(ids, 2, 2);
  const Tensor positions =
      optional_input(node, 8).value_or(ir::map({ids.shape()[1]}, [](const Indices& at) { return at[0]; }));
  Tensor sum = node.apply(
      "Add", {node.apply("Gather", {node.input(2), ids}), node.apply("Gather", {node.input(3), positions})});
  if (node.has_input(1)) sum = node.apply("Add", {sum, node.apply("Gather", {node.input(4), node.input(1)})});
  node.set_output(normalized(node, "LayerNormalization", {sum, node.input(5), node.input(6)}));
  const Tensor mask = optional_input(node, 7).value_or(zeros_tensor(int32, ids.shape()));
  require_shape(node, mask, ids.shape(), "the input mask");
  node.set_output(
      Rows(ids.shape(), {1}, false)
          .reduce(Reducer::sum, [&](const Indices& at) { return cast(int32, equal(mask(at), 1)); }),
      1);
  node.set_output(sum, 2);
}

void add_fused_conv_and_matmuls(Registry& registry) {
  const std::vector<Parameter> result{{"Y", kFloatT}};
  constexpr AttributeRule kActivation{"activation", Kind::string,
                                      "|Relu|Tanh|Sigmoid|Softplus|Softsign|LeakyRelu|ThresholdedRelu|Elu|"
                                      "HardSigmoid|ScaledTanh|Clip|Selu|HardSwish"};
  add_contrib(registry, "FusedConv",
              {{{"X", kFloatT}, {"W", kFloatT}, {"B", kFloatT, optional}, {"Z", kFloatT, optional}},
               result,
               window_attributes({{"group", Kind::integer},
                                  {"kernel_shape", Kind::integers},
                                  kActivation,
                                  {"activation_params", Kind::reals}})},
              lower_fused_conv);
  const std::vector<AttributeRule> scaled{
      {"alpha", Kind::real}, {"transA", Kind::integer}, {"transB", Kind::integer}};
  Signature gemm{{{"A", kFloatT}, {"B", kFloatT}, {"C", kFloatT, optional}}, result, scaled};
  gemm.attributes.insert(gemm.attributes.end(), {{"beta", Kind::real},
                                                 kActivation,
                                                 {"activation_alpha", Kind::real},
                                                 {"activation_beta", Kind::real},
                                                 {"activation_gamma", Kind::real}});
  add_contrib(registry, "FusedGemm", gemm, lower_fused_gemm);
  Signature matmul{{{"A", kFloatT}, {"B", kFloatT}}, result, scaled};
  add_contrib(registry, "TransposeMatMul", matmul, lower_fused_matmul);
  matmul.attributes.insert(matmul.attributes.end(),
                           {{"transBatchA", Kind::integer}, {"transBatchB", Kind::integer}});
  add_contrib(registry, "FusedMatMul", matmul, lower_fused_matmul);
}

void add_norms(Registry& registry) {
  constexpr AttributeRule kEpsilon{"epsilon", Kind::real};
  constexpr Parameter kBias{"bias", kFloatT, optional};
  Signature skip{{{"input", kFloatT}, {"skip", kFloatT}, {"gamma", kFloatT}, kBias},
                 {{"output", kFloatT},
                  {"mean", {float32}, optional},
                  {"inv_std_var", {float32}, optional},
                  {"sum", kFloatT, optional}},
                 {kEpsilon}};
  add_contrib(registry, "SkipSimplifiedLayerNormalization", skip, lower_skip_norm<true>);
  skip.inputs.insert(skip.inputs.end() - 1, {"beta", kFloatT, optional});
  add_contrib(registry, "SkipLayerNormalization", skip, lower_skip_norm<false>);
  add_contrib(registry, "EmbedLayerNormalization",
              {{{"input_ids", kInt32},
                {"segment_ids", kInt32, optional},
                {"word_embedding", kFloatT},
                {"position_embedding", kFloatT},
                {"segment_embedding", kFloatT, optional},
                {"gamma", kFloatT},
                {"beta", kFloatT},
                {"mask", kInt32, optional},
                {"position_ids", kInt32, optional}},
               {{"output", kFloatT}, {"mask_index", kInt32, optional}, {"embedding_sum", kFloatT, optional}},
               {kEpsilon, {"mask_index_type", Kind::integer, "0|1"}}},
              lower_embed_norm);
}

}  // namespace

void add_contrib_fused(Registry& registry) {
  add_fused_conv_and_matmuls(registry);
  add_norms(registry);
  const auto biased = [](Presence presence) {
    return Signature{{{"X", kFloatT}, {"bias", kFloatT, presence}}, {{"Y", kFloatT}}};
  };
  add_contrib(registry, "Gelu", unary_signature(kFloats), lower_gelu<false>);
  add_contrib(registry, "BiasGelu", biased(required), lower_gelu<false>);
  add_contrib(registry, "FastGelu", biased(optional), lower_gelu<true>);
  add_contrib(registry, "BiasSplitGelu", biased(required), lower_bias_split_gelu);
  add_contrib(registry, "QuickGelu", unary_signature(kFloats, {{"alpha", Kind::real}}), lower_quick_gelu);
}

}  // namespace pumice::onnx::ops
