// Functions of one element.
#include <limits>
#include <numbers>

#include "onnx/ops/common.hpp"

namespace pumice::onnx::ops {
namespace {

/// Gets an element, and the node for its attributes and scalar inputs.
using Function = Expr (*)(const Expr& x, NodeContext& node);

auto mapping(Function function) {
  return [function](NodeContext& node) {
    node.set_output(map_elements(node.input(0), [&](const Expr& x) { return function(x, node); }));
  };
}

template <Op op>
Expr primitive(const Expr& x, NodeContext& /*node*/) {
  return expr::apply(op, {x});
}

Expr hyperbolic_cosine(const Expr& x) {
  // Halving inside the exponential would lose digits, and halving after it would overflow early.
  const Expr root = exp(abs(x) * 0.5);
  return (root * 0.5 * root) + (exp(-abs(x)) * 0.5);
}

Expr sigmoid(const Expr& x) { return 1 / (exp(-x) + 1); }

/// log(1 + x) would lose the digits of a small `x`, so its series stands in there.
Expr log_one_plus(const Expr& x) {
  const double series_below = x.type() == float64 ? 1e-4 : 1e-2;
  const Expr series = x * (1 - (x * (0.5 - (x * (1.0 / 3)))));
  return select(less(abs(x), series_below), series, log(x + 1));
}

Expr softplus(const Expr& x) { return max(x, 0) + log_one_plus(exp(-abs(x))); }

/// `near` is an inverse hyperbolic function in a form whose squares overflow; far out, both are log(2x).
Expr or_logarithm_far_out(const Expr& x, const Expr& near) {
  return select(less(1e9, x), log(x) + std::numbers::ln2, near);
}

Expr inverse_sinh(const Expr& x, NodeContext& /*node*/) {
  const Expr size = or_logarithm_far_out(abs(x), log_one_plus(abs(x) + (x * x / (sqrt((x * x) + 1) + 1))));
  return select(less(x, 0), -size, size);
}

Expr inverse_cosh(const Expr& x, NodeContext& /*node*/) {
  return or_logarithm_far_out(x, log_one_plus((x - 1) + (sqrt(x - 1) * sqrt(x + 1))));
}

Expr inverse_tanh(const Expr& x, NodeContext& /*node*/) { return (log_one_plus(x) - log_one_plus(-x)) * 0.5; }

Expr exponential_linear(const Expr& x, double alpha) { return select(less(x, 0), (exp(x) - 1) * alpha, x); }
Expr hard_sigmoid(const Expr& x, double alpha, double beta) { return clamp((x * alpha) + beta, 0, 1); }

Expr tangent(const Expr& x, NodeContext& /*node*/) {
  return expr::apply(Op::sin, {x}) / expr::apply(Op::cos, {x});
}

Expr sign(const Expr& x, NodeContext& /*node*/) {
  const Expr not_positive = is_signed(x.type().element) ? select(less(x, 0), -1, x) : x;
  return select(less(0, x), 1, not_positive);
}

Expr is_infinite(const Expr& x, NodeContext& node) {
  return (expr::boolean(node.flag("detect_positive", true)) && equal(x, highest(x.type()))) ||
         (expr::boolean(node.flag("detect_negative", true)) && equal(x, lowest(x.type())));
}

Expr gelu(const Expr& x, NodeContext& node) {
  using std::numbers::inv_sqrtpi;
  using std::numbers::sqrt2;
  const Expr curve = node.string("approximate", "none") == "tanh"
                         ? tanh((x + (x * x * x * 0.044715)) * (sqrt2 * inv_sqrtpi))
                         : expr::apply(Op::erf, {x * (1 / sqrt2)});
  return x * 0.5 * (curve + 1);
}

Expr selu(const Expr& x, NodeContext& node) {
  return exponential_linear(x, node.real("alpha", 1.67326319F)) * node.real("gamma", 1.05070102F);
}

Expr celu(const Expr& x, NodeContext& node) {
  const double alpha = node.real("alpha", 1);
  return max(x, 0) + min((exp(x / alpha) - 1) * alpha, 0);
}

Expr shrink(const Expr& x, NodeContext& node) {
  const double threshold = node.real("lambd", 0.5F);
  const double bias = node.real("bias");
  return select(less(x, -threshold), x + bias, select(less(threshold, x), x - bias, 0));
}

Expr clip_by_attributes(const Expr& x, NodeContext& node) {
  constexpr float kLargest = std::numeric_limits<float>::max();
  return clamp(x, node.real("min", -kLargest), node.real("max", kLargest));
}

Expr clip_by_inputs(const Expr& x, NodeContext& node) {
  const Expr raised = node.has_input(1) ? max(x, node.scalar(1)) : x;
  return node.has_input(2) ? min(raised, node.scalar(2)) : raised;
}

void lower_dropout(NodeContext& node) {
  const bool trains = node.has_input(2) && node.decide(node.known_scalar(2));
  if (trains && !(node.has_input(1) && node.decide(equal(node.known_scalar(1), 0)))) {
    fail<UnsupportedError>("it is in training mode; export the model for inference");
  }
  const Tensor& x = node.input(0);
  const ElementType mask_type = node.opset() < 10 ? x.type() : boolean;
  node.set_output(x);
  node.set_output(ir::map(x.shape(), [&](const Indices&) { return expr::literal(mask_type, 1); }), 1);
}

void add_maths(Registry& registry) {
  const auto add = [&](const char* name, int64_t since, Types types, Function function) {
    registry.add({name, since, unary_signature(types), mapping(function)});
  };
  add("Abs", 6, kNumbers, primitive<Op::abs>);
  add("Neg", 6, kSignedNumbers, primitive<Op::negate>);
  add("Sign", 9, kNumbers, sign);
  add("Not", 1, kBoolean, primitive<Op::logical_not>);
  add("Ceil", 6, kFloats, primitive<Op::ceil>);
  add("Floor", 6, kFloats, primitive<Op::floor>);
  add("Round", 11, kFloats, primitive<Op::round>);
  add("Reciprocal", 6, kFloats, [](const Expr& x, NodeContext&) { return 1 / x; });
  add("Sqrt", 6, kFloats, primitive<Op::sqrt>);
  add("Exp", 6, kFloats, primitive<Op::exp>);
  add("Log", 6, kFloats, primitive<Op::log>);
  add("Erf", 9, kFloats, primitive<Op::erf>);
  add("Sin", 7, kFloats, primitive<Op::sin>);
  add("Cos", 7, kFloats, primitive<Op::cos>);
  add("Tan", 7, kFloats, tangent);
  add("Tanh", 6, kFloats, primitive<Op::tanh>);
  add("Cosh", 9, kFloats, [](const Expr& x, NodeContext&) { return hyperbolic_cosine(x); });
  add("Sinh", 9, kFloats, [](const Expr& x, NodeContext&) { return tanh(x) * hyperbolic_cosine(x); });
  add("Asinh", 9, kFloats, inverse_sinh);
  add("Acosh", 9, kFloats, inverse_cosh);
  add("Atanh", 9, kFloats, inverse_tanh);
  registry.add({"IsNaN", 9, {{{"X", kFloats}}, {{"Y", kBoolean}}}, mapping(primitive<Op::is_nan>)});
  registry.add({"IsInf",
                10,
                {{{"X", kFloats}},
                 {{"Y", kBoolean}},
                 {{"detect_negative", Kind::integer}, {"detect_positive", Kind::integer}}},
                mapping(is_infinite)});
}

void add_nonlinearities(Registry& registry) {
  const auto add = [&](const char* name, int64_t since, std::vector<AttributeRule> attributes,
                       Function function) {
    registry.add({name, since, unary_signature(kFloats, std::move(attributes)), mapping(function)});
  };
  constexpr AttributeRule kAlpha{"alpha", Kind::real};
  registry.add({"Relu", 6, unary_signature(kSignedNumbers),
                mapping([](const Expr& x, NodeContext&) { return max(x, 0); })});
  add("LeakyRelu", 6, {kAlpha},
      [](const Expr& x, NodeContext& node) { return select(less(x, 0), x * node.real("alpha", 0.01F), x); });
  add("ThresholdedRelu", 10, {kAlpha},
      [](const Expr& x, NodeContext& node) { return select(less(node.real("alpha", 1), x), x, 0); });
  add("Elu", 6, {kAlpha},
      [](const Expr& x, NodeContext& node) { return exponential_linear(x, node.real("alpha", 1)); });
  add("Selu", 6, {kAlpha, {"gamma", Kind::real}}, selu);
  add("Celu", 12, {kAlpha}, celu);
  add("Gelu", 20, {{"approximate", Kind::string, "none|tanh"}}, gelu);
  add("Sigmoid", 6, {}, [](const Expr& x, NodeContext&) { return sigmoid(x); });
  add("Swish", 24, {kAlpha},
      [](const Expr& x, NodeContext& node) { return x * sigmoid(x * node.real("alpha", 1)); });
  add("HardSigmoid", 6, {kAlpha, {"beta", Kind::real}}, [](const Expr& x, NodeContext& node) {
    return hard_sigmoid(x, node.real("alpha", 0.2F), node.real("beta", 0.5F));
  });
  add("HardSwish", 14, {}, [](const Expr& x, NodeContext&) { return x * hard_sigmoid(x, 1.0 / 6, 0.5); });
  add("Softplus", 1, {}, [](const Expr& x, NodeContext&) { return softplus(x); });
  add("Softsign", 1, {}, [](const Expr& x, NodeContext&) { return x / (abs(x) + 1); });
  add("Mish", 18, {}, [](const Expr& x, NodeContext&) { return x * tanh(softplus(x)); });
  add("Shrink", 9, {{"bias", Kind::real}, {"lambd", Kind::real}}, shrink);
  add("Clip", 6, {{"min", Kind::real}, {"max", Kind::real}}, clip_by_attributes);
  registry.add({"Clip",
                11,
                {{{"input", kNumberT}, {"min", kNumberT, optional}, {"max", kNumberT, optional}},
                 {{"output", kNumberT}}},
                mapping(clip_by_inputs)});
}

void add_casts(Registry& registry) {
  // These only bear on the 8-bit floats.
  constexpr AttributeRule kSaturate{"saturate", Kind::integer};
  constexpr AttributeRule kRoundMode{"round_mode", Kind::string};
  registry.add({"Cast",
                6,
                {{{"input", kAllTypes}},
                 {{"output", kAllTypes}},
                 {kSaturate, kRoundMode, {"to", Kind::element_type, "", required}},
                 [](const Node& node) { return type_attribute(node, "to"); }},
                [](NodeContext& node) {
                  node.set_output(converted(node.input(0), static_cast<ElementType>(node.integer("to"))));
                }});
  registry.add(
      {"CastLike",
       15,
       {{{"input", kAllTypes}, {"target_type", kAnyT}}, {{"output", kAnyT}}, {kSaturate, kRoundMode}},
       [](NodeContext& node) { node.set_output(converted(node.input(0), node.input(1).type())); }});
}

void add_identities(Registry& registry) {
  registry.add(
      {"Identity", 1, unary_signature(kAllTypes), [](NodeContext& node) { node.set_output(node.input(0)); }});
  registry.add({"Dropout",
                6,
                {{{"data", kFloatT}},
                 {{"output", kFloatT}, {"mask", kFloatT, optional}},
                 {{"ratio", Kind::real}, {"is_test", Kind::integer, "1"}}},
                lower_dropout});
  registry.add({"Dropout",
                10,
                {{{"data", kFloatT}, {"ratio", kFloats, optional}, {"training_mode", kBoolean, optional}},
                 {{"output", kFloatT}, {"mask", kBoolean, optional}},
                 {{"ratio", Kind::real}, {"seed", Kind::integer}}},
                lower_dropout});
}

}  // namespace

void add_activations(Registry& registry) {
  add_maths(registry);
  add_nonlinearities(registry);
  add_casts(registry);
  add_identities(registry);
}

}  // namespace pumice::onnx::ops
