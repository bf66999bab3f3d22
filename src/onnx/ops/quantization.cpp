// The quantised operators of the default domain.
#include "onnx/ops/quantization.hpp"

#include "onnx/ops/casts.hpp"
#include "onnx/ops/rows.hpp"
#include "onnx/ops/window.hpp"

namespace pumice::onnx::ops {
namespace {

std::optional<Tensor> parameter_at(NodeContext& node, size_t position) {
  if (!node.has_input(position)) return std::nullopt;
  const Tensor& given = node.input(position);
  return node.decide(equal(given.size(), 1)) ? ir::reshape(given, {}) : given;
}

Tensor times(NodeContext& node, const Tensor& a, const Tensor& b) {
  return combine(node, a, b,
                 [](const Expr& x, const Expr& y) { return cast(float32, x) * cast(float32, y); });
}

/// The scale or zero point (the input at `position`) that applies to the element of input 0 at `at`. It may
/// be given for the whole tensor, for each index of an axis, or for each block along that axis. An absent
/// zero point is 0.
Expr parameter_of(NodeContext& node, size_t position, const Indices& at) {
  const std::optional<Tensor> parameter = parameter_at(node, position);
  if (!parameter) return expr::literal(float32, 0);
  if (parameter->rank() == 0) return cast(float32, (*parameter)({}));
  const Shape& shape = node.input(0).shape();
  const size_t axis = resolve_axis(node.integer("axis", 1), shape.size());
  const bool is_blocked = node.integer("block_size") != 0;
  const int64_t block = is_blocked ? node.count("block_size") : 1;
  require_shape(node, *parameter,
                is_blocked ? replaced(shape, axis, ceil_div(shape[axis], block)) : Shape{shape[axis]},
                text("the input {}", node.input_name(position)));
  return cast(float32, (*parameter)(is_blocked ? replaced(at, axis, at[axis] / block) : Indices{at[axis]}));
}

/// The element type that an integer attribute names, which must be in `allowed`. Returns nothing if the
/// attribute is absent or 0.
KnownType stated_type(const NodeView& node, std::string_view attribute, Types allowed) {
  const KnownType type = type_attribute(node.node(), attribute);
  if (node.integer(attribute) != 0 && !(type && allowed.contains(*type))) {
    fail<ModelError>("its attribute {} cannot be {}", attribute, data_type_name(node.integer(attribute)));
  }
  return type;
}

constexpr Types kQuantized = kInt8s | kFloat8s | Types{int16, uint16, int32,      int4,       uint4,
                                                       int2,  uint2,  float6e2m3, float6e3m2, float4e2m1};

KnownType quantized_type(const Node& node) {
  const KnownType stated = type_attribute(node, "output_dtype");
  return stated || node.inputs.size() > 2 ? stated : uint8;
}

void lower_quantize(NodeContext& node) {
  const Tensor& x = node.input(0);
  const ElementType type = node.has_input(2) ? node.input(2).type()
                                             : stated_type(node, "output_dtype", kQuantized).value_or(uint8);
  if (quantized_type(node.node()).value_or(type) != type)
    fail<ModelError>("its output_dtype is not that of its zero point");
  const ElementType precision = stated_type(node, "precision", kFloats).value_or(node.input(1).type());
  const auto at_precision = [&](const Expr& value) {
    return is_16_bit_float(precision) ? cast(float32, rounding_cast(precision, value)) : value;
  };
  node.set_output(ir::map(x.shape(), [&](const Indices& at) {
    const Expr steps = at_precision(
        divide_exactly(at_precision(cast(float32, x(at))), at_precision(parameter_of(node, 1, at))));
    if (!is_float(type)) return cast(type, round(steps) + parameter_of(node, 2, at));
    return cast_as_node_says(node, type, steps + parameter_of(node, 2, at));
  }));
}

void lower_dequantize(NodeContext& node) {
  const Tensor& x = node.input(0);
  const ElementType type = stated_type(node, "output_dtype", kFloats).value_or(node.input(1).type());
  node.set_output(ir::map(x.shape(), [&](const Indices& at) {
    return cast(type, (cast(float32, x(at)) - parameter_of(node, 2, at)) * parameter_of(node, 1, at));
  }));
}

void lower_dynamic_quantize(NodeContext& node) {
  const auto [integers, scale, zero_point] = quantized_by_range(node, node.input(0));
  node.set_output(integers, 0);
  node.set_output(scale, 1);
  node.set_output(zero_point.value(), 2);
}

/// An operand of MatMulInteger or ConvInteger with its zero point. These operators have no scales, so the
/// scale is 1.
Quantized unscaled(NodeContext& node, size_t position) {
  return {node.input(position), scalar_tensor(expr::literal(float32, 1)), parameter_at(node, position + 2)};
}

/// MatMulInteger must be exact, but is computed in float32. A sum of 256 products of 8-bit values stays below
/// 2^24, so float32 holds it exactly. So K is split into chunks of 256, and the chunks' results are added as
/// int32.
void lower_matmul_integer(NodeContext& node) {
  constexpr int64_t kMostExactK = 256;
  const Tensor a = centred(node, unscaled(node, 0).along(1));
  const Tensor b = centred(node, unscaled(node, 1));
  require_rank(a, 1);
  if (a.rank() < 2 || b.rank() < 2)
    return node.set_output(node.apply("MatMul", {converted(a, int32), converted(b, int32)}));
  const Expr& k_size = a.shape().back();
  node.require(equal(k_size, b.shape()[b.rank() - 2]), "the inner sizes differ");
  const auto in_chunks = [&](const Tensor& matrix, size_t k_axis) {
    Shape shape = replaced(matrix.shape(), k_axis, min(k_size, kMostExactK));
    shape.insert(shape.end() - 2, ceil_div(k_size, kMostExactK));
    return ir::map(shape, [&](Indices at) {
      at[k_axis + 1] = at[k_axis + 1] + (at[at.size() - 3] * kMostExactK);
      at.erase(at.end() - 3);
      return load_or_zero(matrix, at);
    });
  };
  const Tensor products = node.apply("MatMul", {in_chunks(a, a.rank() - 1), in_chunks(b, b.rank() - 2)});
  // The `round` changes no value, but makes this map the matmul's epilogue, where a bare cast would be fused
  // into its reader. So the sums are stored as int32, and never as float16, which would round them.
  const Tensor chunk_sums = map_elements(products, [](const Expr& sum) { return cast(int32, round(sum)); });
  node.set_output(Rows(chunk_sums.shape(), {chunk_sums.rank() - 3}, false).reduce(Reducer::sum, chunk_sums));
}

void lower_conv_integer(NodeContext& node) {
  require_rank(node.input(1), 3);
  const Tensor x = centred(node, unscaled(node, 0));
  const Tensor weights = centred(node, unscaled(node, 1).along(node.input(1).rank() - 1));
  node.set_output(
      node.apply("Conv", {converted(x, int32), converted(weights, int32)}, node.node().attributes));
}

/// Quantises the sums of QLinearMatMul or QLinearConv for the output. The sums, whose scale is `scale`, are
/// multiplied by `scale / y_scale`, rounded, and shifted by y_zero_point.
Tensor requantized(NodeContext& node, const Tensor& sums, const Tensor& scale) {
  const Tensor factor =
      combine(node, scale, converted(parameter_at(node, 6).value(), float32), divide_exactly);
  return rounded(node, times(node, sums, factor), parameter_at(node, 7), node.input(7).type());
}

void lower_quantized_matmul(NodeContext& node) {
  const Quantized a = Quantized::of(node, 0, 1, 2).along(1);
  const Quantized b = Quantized::of(node, 3, 4, 5);
  node.set_output(requantized(node, node.apply("MatMul", {centred(node, a), centred(node, b)}),
                              times(node, a.scale, b.scale)));
}

void lower_quantized_conv(NodeContext& node) {
  require_rank(node.input(3), 3);
  const size_t rank = node.input(3).rank();
  const Quantized x = Quantized::of(node, 0, 1, 2);
  const Quantized weights = Quantized::of(node, 3, 4, 5);
  const std::optional<Tensor> bias =
      node.has_input(8) ? std::optional(converted(node.input(8), float32)) : std::nullopt;
  const Tensor sums = node.apply("Conv", {centred(node, x), centred(node, weights.along(rank - 1)), bias},
                                 node.node().attributes);
  node.set_output(requantized(node, sums, times(node, x.scale, weights.along(rank - 2).scale)));
}

void add_conversions(Registry& registry) {
  constexpr Types kReal{float32, float16, bfloat16};
  constexpr Types kScale = kReal | Types{float8e8m0};
  constexpr Types kQ = kQuantized.as('Q');
  const std::vector<AttributeRule> shared{
      {"axis", Kind::integer}, {"block_size", Kind::integer}, {"output_dtype", Kind::integer}};
  Signature quantize{
      {{"x", kReal | Types{int32}}, {"y_scale", kScale | Types{int32}}, {"y_zero_point", kQ, optional}},
      {{"y", kQ}},
      shared,
      quantized_type};
  quantize.attributes.insert(quantize.attributes.end(),
                             {{"saturate", Kind::integer}, {"precision", Kind::integer}});
  const Signature dequantize{{{"x", kQ}, {"x_scale", kScale.as('S')}, {"x_zero_point", kQ, optional}},
                             {{"y", kReal.as('S')}},
                             shared,
                             [](const Node& node) { return type_attribute(node, "output_dtype"); }};
  registry.add({"QuantizeLinear", 10, quantize, lower_quantize});
  registry.add({"DequantizeLinear", 10, dequantize, lower_dequantize});
  add_contrib(registry, "QuantizeLinear", quantize, lower_quantize);
  add_contrib(registry, "DequantizeLinear", dequantize, lower_dequantize);
  registry.add({"DynamicQuantizeLinear",
                11,
                {{{"x", {float32}}}, {{"y", {uint8}}, {"y_scale", {float32}}, {"y_zero_point", {uint8}}}},
                lower_dynamic_quantize});
}

}  // namespace

Quantized Quantized::of(NodeContext& node, size_t integers, size_t scale, size_t zero_point) {
  if (!node.has_input(scale)) fail<ModelError>("its input {} is missing", node.input_name(scale));
  return {node.input(integers), parameter_at(node, scale).value(), parameter_at(node, zero_point)};
}

Quantized Quantized::along(size_t trailing) const {
  const auto lined_up = [&](const Tensor& list) {
    return list.rank() == 1 ? with_trailing_axes(list, trailing + 1) : list;
  };
  return {integers, lined_up(scale), zero_point ? std::optional(lined_up(*zero_point)) : std::nullopt};
}

Tensor centred(NodeContext& node, const Quantized& x) {
  return ir::map(x.integers.shape(), [&](const Indices& at) {
    const Expr value = cast(float32, x.integers(at));
    return x.zero_point
               ? value -
                     cast(float32, ir::load_broadcast(node.guards(), *x.zero_point, x.integers.shape(), at))
               : value;
  });
}

Tensor dequantized(NodeContext& node, const Quantized& x) { return times(node, centred(node, x), x.scale); }

Tensor rounded(NodeContext& node, const Tensor& steps, const std::optional<Tensor>& zero_point,
               ElementType type) {
  return combine(
      node, steps, zero_point.value_or(zeros_tensor(type, {})), [&](const Expr& value, const Expr& zero) {
        return is_float(type)
                   ? cast(type, clamp(value + cast(float32, zero), cast(float32, expr::lowest(type)),
                                      cast(float32, expr::highest(type))))
                   : cast(type, round(value) + cast(float32, zero));
      });
}

Tensor quantized(NodeContext& node, const Tensor& real, size_t position, ElementType type) {
  const Quantized output = Quantized::of(node, position, position, position + 1);
  return rounded(node, combine(node, real, output.scale, divide_exactly), output.zero_point, type);
}

Quantized quantized_by_range(NodeContext& node, const Tensor& real, size_t first_axis) {
  const Rows rows(real.shape(), axis_range(first_axis, real.rank()), first_axis > 0);
  const Tensor least = map_elements(rows.reduce(Reducer::min, real), [](const Expr& x) { return min(x, 0); });
  const Tensor scale =
      combine(node, rows.reduce(Reducer::max, real), least, [](const Expr& high, const Expr& low) {
        const Expr range = max(high, 0) - low;
        return select(equal(range, 0), 1, divide_exactly(range, 255));
      });
  const Tensor zero_point = combine(node, least, scale, [](const Expr& low, const Expr& step) {
    return cast(uint8, round(divide_exactly(-low, step)));
  });
  return {rounded(node, combine(node, real, scale, divide_exactly), zero_point, uint8), scale, zero_point};
}

Tensor dequantized_matmul(NodeContext& node, const Quantized& a, const Quantized& b) {
  return times(node, node.apply("MatMul", {centred(node, a), centred(node, b)}),
               times(node, a.scale, b.scale));
}

void add_quantization(Registry& registry) {
  add_conversions(registry);
  const std::vector<AttributeRule> convolution =
      window_attributes({{"group", Kind::integer}, {"kernel_shape", Kind::integers}});
  const std::vector<Parameter> integers{{"A", kInt8s.as('A')},
                                        {"B", kInt8s.as('B')},
                                        {"a_zero_point", kInt8s.as('A'), optional},
                                        {"b_zero_point", kInt8s.as('B'), optional}};
  registry.add({"MatMulInteger", 10, {integers, {{"Y", {int32}}}}, lower_matmul_integer});
  registry.add({"ConvInteger", 10, {integers, {{"Y", {int32}}}, convolution}, lower_conv_integer});

  constexpr Types kSmall = kInt8s | kFloat8s;
  std::vector<Parameter> scaled{{"a", kSmall.as('A')},
                                {"a_scale", kFloats},
                                {"a_zero_point", kSmall.as('A')},
                                {"b", kSmall.as('B')},
                                {"b_scale", kFloats},
                                {"b_zero_point", kSmall.as('B')},
                                {"y_scale", kFloats},
                                {"y_zero_point", kSmall.as('Y')}};
  registry.add({"QLinearMatMul", 10, {scaled, {{"y", kSmall.as('Y')}}}, lower_quantized_matmul});
  scaled.push_back({"B", {int32}, optional});
  registry.add({"QLinearConv", 10, {scaled, {{"y", kSmall.as('Y')}}, convolution}, lower_quantized_conv});
}

}  // namespace pumice::onnx::ops
