#include "onnx/ops/quantized_cache.hpp"

#include "onnx/ops/packed_weights.hpp"
#include "onnx/ops/quantization.hpp"

namespace pumice::onnx::ops {

CacheFormat::CacheFormat(NodeContext& node, const Tensor& added, std::string_view mode, size_t past,
                         size_t scale)
    : real_type_(added.type()), stored_type_(node.has_input(past) ? node.input(past).type() : added.type()) {
  const std::string granularity = node.string(mode, "NONE");
  if (granularity == "NONE") {
    if (stored_type_ != real_type_)
      fail<ModelError>("its past is {} and its query is {}, but its {} is NONE", stored_type_, real_type_,
                       mode);
    return;
  }
  const int64_t bits = node.integer("kv_cache_bit_width");
  if (bits == 0)
    fail<ModelError>("its {} is {}, which needs the attribute kv_cache_bit_width", mode, granularity);
  if (bit_size(stored_type_) != 8 || (stored_type_ == uint8) != (bits == 4)) {
    fail<ModelError>("a cache of {} bits needs the input {} to be {}", bits, node.input_name(past),
                     bits == 4 ? "uint8" : "int8 or float8e4m3fn");
  }
  const Shape shape{added.shape()[1], added.shape()[3]};
  node.require(equal(shape[1] % (8 / bits), 0), "a cache of 4 bits needs heads of an even size");
  if (granularity == "PER_TENSOR") {
    scales_ = ir::map(shape, [&](const Indices&) { return node.scalar(scale); });
    return;
  }
  node.require(equal(node.input(scale).size(), expr::product(shape)),
               "its input {} needs one element for each feature of each head", node.input_name(scale));
  scales_ = ir::reshape(node.input(scale), shape);
}

Tensor CacheFormat::encoded(NodeContext& node, const Tensor& real) const {
  if (!scales_) return real;
  const Tensor steps = ir::map(real.shape(), [&](const Indices& at) {
    return divide_exactly(cast(float32, real(at)), (*scales_)({at[1], at[3]}));
  });
  if (stored_type_ != uint8) return rounded(node, steps, std::nullopt, stored_type_);
  return ir::map(replaced(real.shape(), 3, real.shape()[3] / 2), [&](const Indices& at) {
    const auto nibble = [&](int which) {
      return clamp(round(steps(replaced(at, 3, (at[3] * 2) + which))), -8, 7) + 8;
    };
    return cast(uint8, nibble(0) + (nibble(1) * 16));
  });
}

Tensor CacheFormat::unscaled(const Tensor& cache) const {
  if (stored_type_ != uint8) return converted(cache, real_type_);
  return map_elements(unpacked_values(cache, 4),
                      [&](const Expr& code) { return cast(real_type_, code) - 8; });
}

Tensor CacheFormat::scaled(const Tensor& by_query_heads) const {
  if (!scales_) return by_query_heads;
  const Expr group = max(by_query_heads.shape()[1] / scales_->shape()[0], 1);
  return ir::map(by_query_heads.shape(), [&](const Indices& at) {
    return cast(real_type_, cast(float32, by_query_heads(at)) * (*scales_)({at[1] / group, at[3]}));
  });
}

}  // namespace pumice::onnx::ops
