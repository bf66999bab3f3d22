// The gates of the domain com.microsoft that surround linear attention and shared experts.
#include "onnx/ops/activations.hpp"

namespace pumice::onnx::ops {
namespace {

void lower_linear_attention_gate(NodeContext& node) {
  const Tensor& a = node.input(0);
  require_rank(a, 1);
  require_shape(node, node.input(1), {a.shape().back()}, "the input dt_bias");
  require_shape(node, node.input(2), {a.shape().back()}, "the input decay_scale");
  node.set_output(ir::map(a.shape(), [&](const Indices& at) {
    return cast(a.type(), node.input(2)({at.back()}) * softplus(widened(a(at)) + node.input(1)({at.back()})));
  }));
  if (!has_output(node, 1)) return;
  require_shape(node, node.input(3), a.shape(), "the input b");
  node.set_output(map_elements(node.input(3), sigmoid), 1);
}

/// The last axis holds several heads, each of which is normalised by itself.
void lower_gated_rms_norm(NodeContext& node) {
  const Tensor& given = node.input(0);
  const Tensor& scale = node.input(1);
  require_rank(given, 1);
  require_rank(scale, 1, 1);
  require_shape(node, node.input(2), given.shape(), "the input gate");
  const Expr size = max(scale.size(), 1);
  node.require(less(0, scale.size()) && equal(given.shape().back() % size, 0),
               "the last axis of its input is no multiple of the length of its scale");
  const Shape shape =
      joined({part(given.shape(), 0, given.rank() - 1), {given.shape().back() / size, scale.size()}});
  const Tensor gate = ir::reshape(node.input(2), shape);
  const Tensor normalised = node.apply("RMSNormalization", {ir::reshape(given, shape), scale},
                                       {{"epsilon", node.attribute<float>("epsilon", 1e-5F)}});
  const Tensor gated = ir::map(shape, [&](const Indices& at) {
    const Expr z = gate(at);
    return normalised(at) * (node.string("activation", "silu") == "sigmoid" ? sigmoid(z) : z * sigmoid(z));
  });
  node.set_output(ir::reshape(gated, given.shape()));
}

void lower_gated_add(NodeContext& node) {
  const Tensor& x = node.input(0);
  require_rank(x, 1);
  require_shape(node, node.input(1), x.shape(), "the input Y");
  const Tensor gate = node.has_input(3)
                          ? map_elements(node.apply("MatMul", {node.input(2), node.input(3)}), sigmoid)
                          : node.input(2);
  const size_t last = x.rank() - 1;
  require_shape(node, gate, replaced(x.shape(), last, 1), "the gate");
  node.set_output(ir::map(x.shape(), [&](const Indices& at) {
    return x(at) + (node.input(1)(at) * gate(replaced(at, last, 0)));
  }));
}

}  // namespace

void add_contrib_gates(Registry& registry) {
  constexpr Types kRealT = Types{float32, float16, bfloat16}.as('T');
  add_contrib(registry, "LinearAttentionGate",
              {{{"a", kRealT}, {"dt_bias", {float32}}, {"decay_scale", {float32}}, {"b", kRealT, optional}},
               {{"decay", kRealT}, {"beta", kRealT, optional}}},
              lower_linear_attention_gate);
  add_contrib(registry, "GatedRMSNorm",
              {{{"X", kRealT}, {"scale", kRealT}, {"gate", kRealT}},
               {{"Y", kRealT}},
               {{"activation", Kind::string, "silu|swish|sigmoid"}, {"epsilon", Kind::real}}},
              lower_gated_rms_norm);
  add_contrib(registry, "GatedAdd",
              {{{"X", kRealT}, {"Y", kRealT}, {"gate", kRealT}, {"gate_weight", kRealT, optional}},
               {{"output", kRealT}}},
              lower_gated_add);
}

}  // namespace pumice::onnx::ops
