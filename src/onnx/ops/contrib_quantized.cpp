// The quantised operators that ONNX Runtime's quantisation tool writes, in the domain com.microsoft.
#include "onnx/ops/quantization.hpp"
#include "onnx/ops/window.hpp"

namespace pumice::onnx::ops {
namespace {

constexpr Types kInt8T = kInt8s.as('T');
constexpr Types kScale{float32};

/// Dequantises the input at `position`, whose scale and zero point are the next two inputs.
Tensor real_input(NodeContext& node, size_t position) {
  return dequantized(node, Quantized::of(node, position, position + 1, position + 2));
}

/// Applies `function`, which expects a channels-first image, to `x`. If the node has the attribute
/// channels_last, `x` is transposed before the call and the result is transposed back.
Tensor with_channels_first(const NodeContext& node, const Tensor& x,
                           const std::function<Tensor(const Tensor&)>& function) {
  if (!node.flag("channels_last")) return function(x);
  require_rank(x, 3);
  std::vector<size_t> first = axis_range(1, x.rank() - 1);
  first.insert(first.begin(), {0, x.rank() - 1});
  std::vector<size_t> last = axis_range(2, x.rank());
  last.insert(last.begin(), 0);
  last.push_back(1);
  return transposed(function(transposed(x, first)), last);
}

/// Applies the float operator that corresponds to the node, such as Add for QLinearAdd, to dequantised
/// inputs.
Tensor on_reals(NodeContext& node, OptionalTensors inputs) {
  return node.apply(node.node().op_type.substr(std::string_view("QLinear").size()), std::move(inputs),
                    node.node().attributes);
}

void lower_quantized_unary(NodeContext& node) {
  const Tensor real =
      with_channels_first(node, real_input(node, 0), [&](const Tensor& x) { return on_reals(node, {x}); });
  node.set_output(quantized(node, real, 3, node.input(0).type()));
}

void lower_quantized_binary(NodeContext& node) {
  node.set_output(
      quantized(node, on_reals(node, {real_input(node, 0), real_input(node, 3)}), 6, node.input(0).type()));
}

/// The attribute `opset` selects the version of Softmax. Before opset 13, Softmax normalises over `axis` and
/// all the later axes together.
void lower_quantized_softmax(NodeContext& node) {
  const Tensor x = real_input(node, 0);
  const size_t axis = resolve_axis(node.integer("axis", -1), x.rank());
  const Shape shape = node.integer("opset") < 13
                          ? joined({part(x.shape(), 0, axis), {expr::product(part(x.shape(), axis))}})
                          : x.shape();
  const Tensor real = node.apply("Softmax", {ir::reshape(x, shape)}, {{"axis", static_cast<int64_t>(axis)}});
  node.set_output(quantized(node, ir::reshape(real, x.shape()), 3, node.input(0).type()));
}

void lower_quantized_concat(NodeContext& node) {
  OptionalTensors parts;
  for (size_t position = 2; position < node.node().inputs.size(); position += 3)
    parts.emplace_back(real_input(node, position));
  node.set_output(quantized(node, on_reals(node, std::move(parts)), 0, node.input(1).type()));
}

void lower_quantized_where(NodeContext& node) {
  node.set_output(quantized(node, on_reals(node, {node.input(0), real_input(node, 1), real_input(node, 4)}),
                            7, node.input(1).type()));
}

void lower_quantized_gemm(NodeContext& node) {
  const Quantized a = Quantized::of(node, 0, 1, 2);
  const Quantized b = Quantized::of(node, 3, 4, 5);
  const std::optional<Tensor> bias =
      node.has_input(6) ? std::optional(converted(node.input(6), float32)) : std::nullopt;
  const Tensor sums =
      node.apply("Gemm", {centred(node, a), centred(node, b.along(node.flag("transB") ? 1 : 0)), bias},
                 {{"transA", node.integer("transA")}, {"transB", node.integer("transB")}});
  const Tensor real = ir::elementwise(
      node.guards(), {sums, a.scale, b.scale},
      [&](const std::vector<Expr>& x) { return x[0] * (x[1] * x[2] * node.real("alpha", 1)); });
  node.set_output(node.has_input(7) ? quantized(node, real, 7, node.input(8).type()) : real);
}

void set_with_bias(NodeContext& node, const Tensor& product, size_t bias, ElementType type) {
  node.set_output(converted(
      node.has_input(bias) ? node.apply("Add", {product, converted(node.input(bias), float32)}) : product,
      type));
}

void lower_dynamic_matmul(NodeContext& node) {
  set_with_bias(
      node, dequantized_matmul(node, quantized_by_range(node, node.input(0)), Quantized::of(node, 1, 2, 3)),
      4, float32);
}

/// ONNX Runtime's optimiser may swap the scales of A and B. So a scale of rank 1 always applies to the
/// columns of the result, even when it is given as A's scale, and never to the rows.
void lower_matmul_to_float(NodeContext& node) {
  set_with_bias(node, dequantized_matmul(node, Quantized::of(node, 0, 2, 4), Quantized::of(node, 1, 3, 5)), 6,
                node.input(2).type());
}

void add_quantized_matmuls(Registry& registry) {
  constexpr Types kA = kInt8s.as('A');
  constexpr Types kB = kInt8s.as('B');
  add_contrib(registry, "QGemm",
              {{{"A", kA},
                {"a_scale", kScale},
                {"a_zero_point", kA},
                {"B", kB},
                {"b_scale", kScale},
                {"b_zero_point", kB},
                {"C", {int32}, optional},
                {"y_scale", kScale, optional},
                {"y_zero_point", kInt8T, optional}},
               {{"Y", (kInt8s | kScale).as('T')}},
               {{"alpha", Kind::real}, {"transA", Kind::integer}, {"transB", Kind::integer}},
               [](const Node& node) { return node.inputs.size() > 7 ? std::nullopt : KnownType(float32); }},
              lower_quantized_gemm);
  add_contrib(registry, "DynamicQuantizeMatMul",
              {{{"A", kScale},
                {"B", kB},
                {"b_scale", kScale},
                {"b_zero_point", kB, optional},
                {"bias", kScale, optional}},
               {{"Y", kScale}}},
              lower_dynamic_matmul);
  add_contrib(registry, "MatMulIntegerToFloat",
              {{{"A", kA},
                {"B", kB},
                {"a_scale", kFloatT},
                {"b_scale", kFloatT},
                {"a_zero_point", kA, optional},
                {"b_zero_point", kB, optional},
                {"bias", kFloatT, optional}},
               {{"Y", kFloatT}}},
              lower_matmul_to_float);
}

}  // namespace

void add_contrib_quantized(Registry& registry) {
  add_quantized_matmuls(registry);
  constexpr Parameter kZero{"zero_point", kInt8T, optional};
  const std::vector<Parameter> result{{"Y", kInt8T}};
  const std::vector<Parameter> unary{{"X", kInt8T}, {"X_scale", kScale}, kZero, {"Y_scale", kScale}, kZero};
  constexpr AttributeRule kChannelsLast{"channels_last", Kind::integer};
  add_contrib(registry, "QLinearSigmoid", {unary, result}, lower_quantized_unary);
  add_contrib(registry, "QLinearLeakyRelu", {unary, result, {{"alpha", Kind::real}}}, lower_quantized_unary);
  add_contrib(registry, "QLinearGlobalAveragePool", {unary, result, {kChannelsLast}}, lower_quantized_unary);
  add_contrib(registry, "QLinearAveragePool",
              {unary, result,
               window_attributes({kChannelsLast,
                                  {"ceil_mode", Kind::integer},
                                  {"count_include_pad", Kind::integer},
                                  {"kernel_shape", Kind::integers, "", required}})},
              lower_quantized_unary);
  add_contrib(registry, "QLinearReduceMean",
              {unary, result, {{"axes", Kind::integers}, {"keepdims", Kind::integer}}},
              lower_quantized_unary);
  add_contrib(registry, "QLinearSoftmax",
              {unary, result, {{"axis", Kind::integer}, {"opset", Kind::integer, "", required}}},
              lower_quantized_softmax);

  std::vector<Parameter> binary{{"A", kInt8T}, {"A_scale", kScale}, kZero, {"B", kInt8T}, {"B_scale", kScale},
                                kZero,         {"C_scale", kScale}, kZero};
  add_contrib(registry, "QLinearAdd", {binary, result}, lower_quantized_binary);
  add_contrib(registry, "QLinearMul", {binary, result}, lower_quantized_binary);
  binary.insert(binary.begin(), {"condition", kBoolean});
  add_contrib(registry, "QLinearWhere", {binary, result}, lower_quantized_where);
  add_contrib(registry, "QLinearConcat",
              {{{"Y_scale", kScale}, {"Y_zero_point", kInt8T}, {"inputs", kInt8s | kScale, variadic}},
               result,
               {{"axis", Kind::integer, "", required}}},
              lower_quantized_concat);
}

}  // namespace pumice::onnx::ops
