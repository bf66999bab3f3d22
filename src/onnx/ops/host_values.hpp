// Helpers that the operators which run on the host share.
#pragma once

#include "onnx/host_context.hpp"
#include "onnx/ops/common.hpp"

namespace pumice::onnx::ops {

/// The elements of a numeric tensor, converted to double or to int64.
std::vector<double> reals_of(const Value& tensor);
std::vector<int64_t> integers_of(const Value& tensor);

Value booleans(std::vector<int64_t> shape, const std::vector<bool>& flags);
/// Returns `value`, or throws ModelError unless it is a numeric tensor with exactly one element. `what` names
/// the value in the message.
Value only_number(const Value& value, std::string_view what);
/// A tensor of `shape` that holds the elements of `source` at these row-major positions.
Value picked(const Value& source, const std::vector<int64_t>& positions, std::vector<int64_t> shape);

/// Converts an attribute to a tensor, if it is a number, a string, a list of numbers or strings, or a tensor.
std::optional<Value> as_value(const AttributeValue& attribute);
/// The value of the first listed attribute that the node has and that is not empty, or nothing if there is
/// none.
std::optional<Value> first_given(const Node& node, std::initializer_list<std::string_view> attributes);

}  // namespace pumice::onnx::ops
