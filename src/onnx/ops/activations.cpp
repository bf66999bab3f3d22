// Elementwise operators on one tensor: mathematical functions and activations.
#include "onnx/ops/activations.hpp"

#include <algorithm>
#include <array>
#include <limits>
#include <numbers>

#include "onnx/host_context.hpp"

namespace pumice::onnx::ops {
namespace {

/// Computes one output element from the input element `x`. `node` supplies attributes and scalar inputs.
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
  // exp(|x|) overflows for some x where exp(|x|) / 2 is still finite. So from |x| = 2 on, that term is
  // computed as exp(|x| - 1) * (e / 2); in that range the subtraction adds no rounding error.
  const Expr larger_half =
      select(less(abs(x), 2), exp(abs(x)) * 0.5, exp(abs(x) - 1) * (std::numbers::e / 2));
  return larger_half + (exp(-abs(x)) * 0.5);
}

Expr atan(const Expr& x) { return expr::apply(Op::atan, {x}); }

/// Returns `near`, a formula for asinh(x) or acosh(x), unless x is so large that the formula could overflow.
/// For such x, both functions equal log(2x), which is returned instead.
Expr or_logarithm_far_out(const Expr& x, const Expr& near) {
  return select(less(1e9, x), log(x) + std::numbers::ln2, near);
}

Expr inverse_sinh(const Expr& x, NodeContext& /*node*/) {
  const Expr size = or_logarithm_far_out(abs(x), log1p(abs(x) + (x * x / (sqrt((x * x) + 1) + 1))));
  return select(less(x, 0), -size, size);
}

Expr inverse_cosh(const Expr& x, NodeContext& /*node*/) {
  return or_logarithm_far_out(x, log1p((x - 1) + (sqrt(x - 1) * sqrt(x + 1))));
}

Expr inverse_tanh(const Expr& x, NodeContext& /*node*/) { return (log1p(x) - log1p(-x)) * 0.5; }

Expr exponential_linear(const Expr& x, double alpha) { return select(less(x, 0), expm1(x) * alpha, x); }
Expr hard_sigmoid(const Expr& x, double alpha, double beta) { return clamp((x * alpha) + beta, 0, 1); }

// asin and acos are computed from atan, in forms that stay accurate near x = -1 and x = 1.
Expr inverse_sine(const Expr& x, NodeContext& /*node*/) {
  return atan(x / (sqrt((1 - x) * (1 + x)) + 1)) * 2;
}
Expr inverse_cosine(const Expr& x, NodeContext& /*node*/) {
  return select(equal(x, -1), std::numbers::pi, atan(sqrt((1 - x) / (1 + x))) * 2);
}

Expr tangent(const Expr& x, NodeContext& /*node*/) {
  return expr::apply(Op::sin, {x}) / expr::apply(Op::cos, {x});
}

Expr sign(const Expr& x, NodeContext& /*node*/) {
  const Expr not_positive = is_signed(x.type().element) ? select(less(x, 0), -1, x) : x;
  return select(less(0, x), 1, not_positive);
}

/// erf of an integer is computed in float32 and truncated, as in ONNX's reference evaluator. So the result is
/// 0 unless the input is large enough for float32 to round erf to 1 or -1.
Expr error_function(const Expr& x, NodeContext& /*node*/) {
  const ElementType type = x.type().element;
  return is_float(type) ? expr::apply(Op::erf, {x}) : cast(type, expr::apply(Op::erf, {cast(float32, x)}));
}

Expr is_infinite(const Expr& element, NodeContext& node) {
  const Expr x = cast(real_type(element.type().element), element);
  return (expr::boolean(node.flag("detect_positive", true)) && equal(x, highest(x.type()))) ||
         (expr::boolean(node.flag("detect_negative", true)) && equal(x, lowest(x.type())));
}

constexpr std::array kActivations{
    Activation{"Relu", 0, 0, 0, [](const Expr& x, double, double) { return max(x, 0); }},
    Activation{"Tanh", 0, 0, 0, [](const Expr& x, double, double) { return tanh(x); }},
    Activation{"Sigmoid", 0, 0, 0, [](const Expr& x, double, double) { return sigmoid(x); }},
    Activation{"Softplus", 0, 0, 0, [](const Expr& x, double, double) { return softplus(x); }},
    Activation{"Softsign", 0, 0, 0, [](const Expr& x, double, double) { return x / (abs(x) + 1); }},
    Activation{"LeakyRelu", 1, 0.01F, 0,
               [](const Expr& x, double alpha, double) { return select(less(x, 0), x * alpha, x); }},
    Activation{"ThresholdedRelu", 1, 1, 0,
               [](const Expr& x, double alpha, double) { return select(less(alpha, x), x, 0); }},
    Activation{"Elu", 1, 1, 0,
               [](const Expr& x, double alpha, double) { return exponential_linear(x, alpha); }},
    Activation{"HardSigmoid", 2, 0.2F, 0.5F, hard_sigmoid},
    Activation{"Affine", 2, 1, 0,
               [](const Expr& x, double alpha, double beta) { return (x * alpha) + beta; }},
    Activation{"ScaledTanh", 2, 1, 1,
               [](const Expr& x, double alpha, double beta) { return tanh(x * beta) * alpha; }},
};

/// Applies the activation from `kActivations` that has the same name as the node's operator.
Expr named_activation(const Expr& x, NodeContext& node) {
  const Activation activation = activation_named(node.node().op_type);
  return activation.function(x, node.real("alpha", activation.alpha), node.real("beta", activation.beta));
}

Expr selu(const Expr& x, NodeContext& node) {
  return exponential_linear(x, node.real("alpha", 1.67326319F)) * node.real("gamma", 1.05070102F);
}

Expr celu(const Expr& x, NodeContext& node) {
  const double alpha = node.real("alpha", 1);
  return max(x, 0) + min(expm1(x / alpha) * alpha, 0);
}

Expr shrink(const Expr& x, NodeContext& node) {
  const double threshold = node.real("lambd", 0.5F);
  const double bias = node.real("bias");
  return select(less(x, -threshold), x + bias, select(less(threshold, x), x - bias, 0));
}

void lower_shrink(NodeContext& node) {
  const Tensor& x = node.input(0);
  if (is_float(x.type())) return mapping(shrink)(node);
  node.set_output(converted(node.apply("Shrink", {as_floats(x)}, node.node().attributes), x.type()));
}

Expr clip_by_attributes(const Expr& x, NodeContext& node) {
  constexpr float kLargest = std::numeric_limits<float>::max();
  return clamp(x, node.real("min", -kLargest), node.real("max", kLargest));
}

Expr clip_by_inputs(const Expr& x, NodeContext& node) {
  const Expr raised = node.has_input(1) ? max(x, node.scalar(1)) : x;
  return node.has_input(2) ? min(raised, node.scalar(2)) : raised;
}

/// Returns the lowering of a gated activation such as SwiGLU: `function(A) * B`, for the inputs A and B.
auto gating(Function function) {
  return [function](NodeContext& node) {
    require_shape(node, node.input(1), node.input(0).shape(), "the input B");
    node.set_output(combine(node, node.input(0), node.input(1), [&](const Expr& gate, const Expr& value) {
      return function(gate, node) * value;
    }));
  };
}

Expr swish(const Expr& x, NodeContext& node) { return x * sigmoid(x * node.real("alpha", 1)); }
Expr chosen_gelu(const Expr& x, NodeContext& node) {
  return gelu(x, node.string("approximate", "none") == "tanh");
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
  add("Expm1", 29, kFloats, primitive<Op::expm1>);
  add("Log", 6, kFloats, primitive<Op::log>);
  add("Log1p", 29, kFloats, primitive<Op::log1p>);
  registry.add({"Erf", 9, unary_signature(kNumbers), mapping(error_function)});
  add("Sin", 7, kFloats, primitive<Op::sin>);
  add("Cos", 7, kFloats, primitive<Op::cos>);
  add("Tan", 7, kFloats, tangent);
  add("Asin", 7, kFloats, inverse_sine);
  add("Acos", 7, kFloats, inverse_cosine);
  add("Atan", 7, kFloats, primitive<Op::atan>);
  add("Tanh", 6, kFloats, named_activation);
  add("Cosh", 9, kFloats, [](const Expr& x, NodeContext&) { return hyperbolic_cosine(x); });
  add("Sinh", 9, kFloats, [](const Expr& x, NodeContext&) { return tanh(x) * hyperbolic_cosine(x); });
  add("Asinh", 9, kFloats, inverse_sinh);
  add("Acosh", 9, kFloats, inverse_cosh);
  add("Atanh", 9, kFloats, inverse_tanh);
  registry.add(
      {"IsNaN", 9, {{{"X", kFloats | kFloat8s}}, {{"Y", kBoolean}}}, mapping(primitive<Op::is_nan>)});
  registry.add({"IsInf",
                10,
                {{{"X", kFloats | kFloat8s}},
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
  constexpr AttributeRule kApproximate{"approximate", Kind::string, "none|tanh"};
  registry.add({"Relu", 6, unary_signature(kSignedNumbers), mapping(named_activation)});
  add("LeakyRelu", 6, {kAlpha}, named_activation);
  add("ThresholdedRelu", 1, {kAlpha}, named_activation);
  add("Elu", 6, {kAlpha}, named_activation);
  add("Selu", 6, {kAlpha, {"gamma", Kind::real}}, selu);
  add("Celu", 12, {kAlpha}, celu);
  add("Gelu", 20, {kApproximate}, chosen_gelu);
  add("Sigmoid", 6, {}, named_activation);
  add("Swish", 24, {kAlpha}, swish);
  const std::vector<Parameter> gated{{"A", kFloatT}, {"B", kFloatT}};
  registry.add({"SwiGLU", 28, {gated, {{"Y", kFloatT}}, {kAlpha}}, gating(swish)});
  registry.add({"GeGLU", 29, {gated, {{"Y", kFloatT}}, {kApproximate}}, gating(chosen_gelu)});
  add("HardSigmoid", 6, {kAlpha, {"beta", Kind::real}}, named_activation);
  add("HardSwish", 14, {}, [](const Expr& x, NodeContext&) { return x * hard_sigmoid(x, 1.0 / 6, 0.5); });
  add("Softplus", 1, {}, named_activation);
  add("Softsign", 1, {}, named_activation);
  add("Mish", 18, {}, [](const Expr& x, NodeContext&) { return x * tanh(softplus(x)); });
  registry.add(
      {"Shrink", 9, unary_signature(kNumbers, {{"bias", Kind::real}, {"lambd", Kind::real}}), lower_shrink});
  add("Clip", 6, {{"min", Kind::real}, {"max", Kind::real}}, clip_by_attributes);
  registry.add({"Clip",
                11,
                {{{"input", kNumberT}, {"min", kNumberT, optional}, {"max", kNumberT, optional}},
                 {{"output", kNumberT}}},
                mapping(clip_by_inputs)});
}

}  // namespace

Expr gelu(const Expr& x, bool by_tanh) {
  using std::numbers::inv_sqrtpi;
  using std::numbers::sqrt2;
  const Expr curve = by_tanh ? tanh((x + (x * x * x * 0.044715)) * (sqrt2 * inv_sqrtpi))
                             : expr::apply(Op::erf, {x * (1 / sqrt2)});
  return x * 0.5 * (curve + 1);
}

Activation activation_named(std::string_view name) {
  const auto is_named = [&](const Activation& one) {
    return std::ranges::equal(
        one.name, name, [](unsigned char a, unsigned char b) { return std::tolower(a) == std::tolower(b); });
  };
  const auto* const found = std::ranges::find_if(kActivations, is_named);
  if (found == kActivations.end()) fail<UnsupportedError>("the activation {} is not supported", quote(name));
  return *found;
}

void add_activations(Registry& registry) {
  add_maths(registry);
  add_nonlinearities(registry);
  registry.add({.name = "Identity",
                .signature = unary_signature(kAnyValue),
                .lower = [](NodeContext& node) { node.set_output(node.input(0)); },
                .run_on_host = [](HostContext& node) { node.set_operand(node.operand(0)); }});
}

}  // namespace pumice::onnx::ops
