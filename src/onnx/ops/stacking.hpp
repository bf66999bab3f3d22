// Joining and cutting tensors of any type on the host. An axis must be in range.
#pragma once

#include <pumice/value.hpp>

namespace pumice::onnx::ops {

// These two need an item, and throw ArgumentError unless the items fit together.
Value concatenate(std::span<const Value> items, size_t axis);
/// Along a new axis.
Value stack(std::span<const Value> items, size_t axis);

/// The lengths add up to the axis.
std::vector<Value> split(const Value& tensor, size_t axis, const std::vector<int64_t>& lengths);
/// Without that axis.
std::vector<Value> unstack(const Value& tensor, size_t axis);

Value zeros(ElementType type, const std::vector<int64_t>& shape);

}  // namespace pumice::onnx::ops
