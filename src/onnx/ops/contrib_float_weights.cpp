// The matmuls of the domain com.microsoft whose weights are floats of 4 or 8 bits, with one scale for each
// block.
#include "onnx/ops/packed_weights.hpp"
#include "onnx/ops/quantization.hpp"

namespace pumice::onnx::ops {
namespace {

/// The value of each 4-bit code of bitsandbytes: its own FP4, or NF4, the quantiles of a normal distribution.
Tensor bnb_code_book(bool is_nf4) {
  constexpr std::array<float, 8> kFp4Twelfths{0, 0.0625, 8, 12, 4, 6, 2, 3};
  constexpr std::array<float, 16> kNf4{
      -1.0F,      -0.6961928F, -0.52507305F, -0.3949175F, -0.28444138F, -0.18477343F, -0.091050036F, 0.0F,
      0.0795803F, 0.1609302F,  0.2461123F,   0.33791524F, 0.44070983F,  0.562617F,    0.72295684F,   1.0F};
  std::vector<Expr> values;
  for (size_t code = 0; code < kNf4.size(); ++code) {
    const float fp4 = kFp4Twelfths.at(code % 8) / (code < 8 ? 12.0F : -12.0F);
    values.push_back(expr::literal(float32, is_nf4 ? kNf4.at(code) : fp4));
  }
  return eval::folded(ir::from_elements(float32, values));
}

/// The blocks of bitsandbytes run through the flattened [N, K] matrix, and may cross from one row to the
/// next.
void lower_bnb4_matmul(NodeContext& node) {
  const Shape shape{node.count("N"), node.count("K")};
  const Expr size = expr::product(shape);
  const int64_t block = block_size_of(node);
  node.require(equal(node.input(1).size(), ceil_div(size, 2)), "its input B does not fit K and N");
  node.require(equal(node.input(2).size(), ceil_div(size, block)),
               "its input absmax does not fit K, N and block_size");
  const Tensor codes = flattened(unpacked_values(node.input(1), 4));
  const Tensor scales = flattened(node.input(2));
  const Tensor values = bnb_code_book(node.flag("quant_type"));
  const Tensor weights = ir::map(shape, [&](const Indices& at) {
    const Expr position = ir::flatten(at, shape);
    // The first code of a byte is in its highest bits.
    const Expr code = codes({position + 1 - (position % 2 * 2)});
    return cast(scales.type(), values({to_index(code)}) * cast(float32, scales({position / block})));
  });
  node.set_output(node.apply(
      "MatMul", {node.input(0), node.flag("transB", true) ? transposed(weights, {1, 0}) : weights}));
}

/// Multiplies `a` by the transpose of `values`, which is [N, K], and adds the bias in the input `bias`.
/// `scales` has one element for each block of a row.
void multiply_by_scaled_rows(NodeContext& node, const Tensor& a, const Tensor& values, const Tensor& scales,
                             int64_t block, size_t bias) {
  require_rank(values, 2, 2);
  const Shape& shape = values.shape();
  require_shape(node, scales, {shape[0], ceil_div(shape[1], block)}, "the scale of the weights");
  if (node.has_input(bias)) require_shape(node, node.input(bias), {shape[0]}, "the bias");
  const Tensor weights = ir::map({shape[1], shape[0]}, [&](const Indices& at) {
    return cast(a.type(), cast(float32, values({at[1], at[0]})) * scales({at[1], at[0] / block}));
  });
  node.set_output(plus_input(node, node.apply("MatMul", {a, weights}), bias));
}

void lower_float4_matmul(NodeContext& node) {
  const Tensor scales = map_elements(
      node.input(2), [](const Expr& byte) { return cast(float32, expr::bit_cast(float8e4m3fn, byte)); });
  const Expr whole = node.scalar(3);
  multiply_by_scaled_rows(node, node.input(0), unpacked_float4(node.input(1)),
                          map_elements(scales, [&](const Expr& scale) { return scale * whole; }),
                          node.count("block_size", 16), 5);
}

void lower_float8_matmul(NodeContext& node) {
  Tensor a = node.input(0);
  if (node.has_input(3)) {
    const Expr scale = node.scalar(3);
    const Tensor steps =
        map_elements(a, [&](const Expr& x) { return divide_exactly(cast(float32, x), scale); });
    a = map_elements(rounded(node, steps, std::nullopt, float8e4m3fn),
                     [&](const Expr& x) { return cast(node.input(0).type(), cast(float32, x) * scale); });
  }
  multiply_by_scaled_rows(node, a, node.input(1), node.input(2), node.count("block_size", 128), 4);
}

}  // namespace

void add_contrib_float_weights(Registry& registry) {
  constexpr Types kRealT = Types{float32, float16, bfloat16}.as('T');
  constexpr Parameter kBias{"bias", kRealT, optional};
  add_contrib(registry, "MatMulBnb4",
              {{{"A", kRealT}, {"B", {uint8}}, {"absmax", kRealT}},
               {{"Y", kRealT}},
               {{"K", Kind::integer, "", required},
                {"N", Kind::integer, "", required},
                {"block_size", Kind::integer, "", required},
                {"quant_type", Kind::integer, "0|1", required},
                // training_mode only chooses among ONNX Runtime's kernels, which give the same result.
                {"training_mode", Kind::integer},
                {"transB", Kind::integer}}},
              lower_bnb4_matmul);
  add_contrib(registry, "MatMulBlockQuantizedFp4Weight",
              {{{"A", kRealT},
                {"B", {uint8}},
                {"weight_scale", {uint8}},
                {"weight_scale_2", {float32}},
                // The schema defines input_scale to have no effect.
                {"input_scale", {float32}, optional},
                kBias},
               {{"Y", kRealT}},
               {{"block_size", Kind::integer}}},
              lower_float4_matmul);
  add_contrib(registry, "MatMulBlockQuantizedFp8Weight",
              {{{"A", kRealT},
                {"B", {float8e4m3fn}},
                {"b_scale", {float32}},
                {"a_scale", {float32}, optional},
                kBias},
               {{"Y", kRealT}},
               {{"block_size", Kind::integer}}},
              lower_float8_matmul);
}

}  // namespace pumice::onnx::ops
