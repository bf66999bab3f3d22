#include "onnx/ops/host_values.hpp"

#include "support/tensor_builder.hpp"

namespace pumice::onnx::ops {
namespace {

template <class Number>
std::vector<Number> all_of(const Value& tensor, Number (*element)(const Value&, int64_t)) {
  if (!is_numeric_tensor(tensor)) fail<ModelError>("a tensor of numbers is needed");
  std::vector<Number> numbers(tensor.size());
  for (int64_t i = 0; i < std::ssize(numbers); ++i) numbers[i] = element(tensor, i);
  return numbers;
}

}  // namespace

std::vector<double> reals_of(const Value& tensor) { return all_of(tensor, element_as_double); }
std::vector<int64_t> integers_of(const Value& tensor) { return all_of(tensor, element_as_int); }

Value booleans(std::vector<int64_t> shape, const std::vector<bool>& flags) {
  std::vector<std::byte> bytes;
  for (const bool flag : flags) bytes.push_back(std::byte(flag ? 1 : 0));
  return adopt_bytes(boolean, std::move(shape), std::move(bytes));
}

Value only_number(const Value& value, std::string_view what) {
  if (!is_numeric_tensor(value) || value.size() != 1)
    fail<ModelError>("{} must be a tensor of one number", what);
  return value;
}

Value picked(const Value& source, const std::vector<int64_t>& positions, std::vector<int64_t> shape) {
  TensorBuilder builder(source.type());
  for (const int64_t position : positions) builder.append(source, position);
  return std::move(builder).finish(std::move(shape));
}

std::optional<Value> as_value(const AttributeValue& attribute) {
  if (const auto* tensor = std::get_if<StoredTensor>(&attribute))
    return tensor->value ? std::optional(tensor->value->read()) : std::nullopt;
  return std::visit(
      []<class Held>(const Held& held) -> std::optional<Value> {
        if constexpr (std::is_arithmetic_v<Held> || std::is_same_v<Held, std::string>) {
          return Value({}, std::vector{held});
        } else if constexpr (std::ranges::range<Held>) {
          return Value({std::ssize(held)}, held);
        } else {
          return std::nullopt;
        }
      },
      attribute);
}

std::optional<Value> first_given(const Node& node, std::initializer_list<std::string_view> attributes) {
  for (const std::string_view name : attributes) {
    std::optional<Value> value =
        node.attribute(name) != nullptr ? as_value(*node.attribute(name)) : std::nullopt;
    if (value && value->size() > 0) return value;
  }
  return std::nullopt;
}

}  // namespace pumice::onnx::ops
