// What the operators that run on the host share.
#pragma once

#include "onnx/host_context.hpp"
#include "onnx/ops/common.hpp"

namespace pumice::onnx::ops {

/// The elements of a tensor of numbers, converted.
std::vector<double> reals_of(const Value& tensor);
std::vector<int64_t> integers_of(const Value& tensor);

Value booleans(std::vector<int64_t> shape, const std::vector<bool>& flags);
/// Throws ModelError unless it is a tensor of one number. `what` names it in the message.
Value only_number(const Value& value, std::string_view what);
/// The elements of `source` at these positions.
Value picked(const Value& source, const std::vector<int64_t>& positions, std::vector<int64_t> shape);

/// The value of an attribute that is a number, a string, a list of those, or a tensor.
std::optional<Value> as_value(const AttributeValue& attribute);
/// The value of the first of these attributes that the node has, and that is not an empty list.
std::optional<Value> first_given(const Node& node, std::initializer_list<std::string_view> attributes);

}  // namespace pumice::onnx::ops
