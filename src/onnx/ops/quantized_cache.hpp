// The number format of GroupQueryAttention's KV cache.
#pragma once

#include "onnx/ops/common.hpp"

namespace pumice::onnx::ops {

/// Converts keys or values, as [batch, head, position, feature], to and from the elements of their cache. A
/// quantised cache holds int8, float8, or two 4-bit numbers with an offset of 8 in each uint8. For any other
/// cache, all the conversions return their argument.
///
/// The scales do not depend on the position. So attention can read the cache unscaled, and apply the scales
/// of the keys to its queries, and those of the values to its result.
class CacheFormat {
 public:
  /// `added` are the new keys or values. `mode` names the attribute that says how they are quantised, and
  /// `past` and `scale` are positions of the node's inputs.
  CacheFormat(NodeContext& node, const Tensor& added, std::string_view mode, size_t past, size_t scale);

  [[nodiscard]] Tensor encoded(NodeContext& node, const Tensor& real) const;
  /// The elements of a cache as floats, without their scales.
  [[nodiscard]] Tensor unscaled(const Tensor& cache) const;
  /// Multiplies a tensor that has the heads of the queries by the scales.
  [[nodiscard]] Tensor scaled(const Tensor& by_query_heads) const;

 private:
  ElementType real_type_;
  ElementType stored_type_;
  /// [head, feature]. Absent unless the cache is quantised.
  std::optional<Tensor> scales_;
};

}  // namespace pumice::onnx::ops
