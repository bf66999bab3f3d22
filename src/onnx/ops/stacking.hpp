// Joins and splits tensors of any element type on the host. The caller must pass an `axis` that is in range.
#pragma once

#include <pumice/value.hpp>

namespace pumice::onnx::ops {

// `concatenate` and `stack` need at least one item, and throw ArgumentError unless the items' types and
// shapes fit together.
Value concatenate(std::span<const Value> items, size_t axis);
/// Joins items of equal shape along a new axis, which is inserted at position `axis`.
Value stack(std::span<const Value> items, size_t axis);

/// Cuts `tensor` along `axis` into pieces of these lengths, which must add up to the size of that axis.
std::vector<Value> split(const Value& tensor, size_t axis, const std::vector<int64_t>& lengths);
/// Cuts `tensor` into one slice for each index along `axis`. The slices do not have that axis.
std::vector<Value> unstack(const Value& tensor, size_t axis);

Value zeros(ElementType type, const std::vector<int64_t>& shape);

}  // namespace pumice::onnx::ops
