#include "onnx/segment.hpp"

#include <algorithm>
#include <cstring>

#include "expr/walk.hpp"
#include "support/element_type.hpp"

namespace pumice::onnx {
namespace {

using ir::Expr;

/// Finds the symbols' values from a run's inputs. The first occurrence of a symbol sets its value, and every
/// later occurrence must have the same value.
class Binder {
 public:
  bool bind(const SegmentInput& input, const ir::Tensor& tensor, const Scope& scope) {
    if (input.source == SegmentInput::Source::random_seed || input.source == SegmentInput::Source::iteration)
      return true;
    if (input.source == SegmentInput::Source::read_back) {
      const auto found = scope.read_backs.find(input.request);
      return found != scope.read_backs.end() && bind_value(input, tensor, found->second);
    }
    const Operand* operand = scope.find(input.name);
    if (operand == nullptr) return false;
    if (const auto* value = std::get_if<Value>(&operand->content)) return bind_value(input, tensor, *value);
    const auto* bound = std::get_if<DeviceValue>(&operand->content);
    return bound != nullptr && input.elements.empty() && !input.fixed &&
           bind_shape(tensor, bound->type, bound->shape);
  }

  std::vector<int64_t> values() && { return std::move(values_); }

 private:
  bool bind_value(const SegmentInput& input, const ir::Tensor& tensor, const Value& value) {
    if (!is_numeric_tensor(value) || !bind_shape(tensor, value.type(), value.shape())) return false;
    if (input.fixed)
      return input.fixed->shape() == value.shape() && std::ranges::equal(input.fixed->bytes(), value.bytes());
    return input.elements.empty() ||
           std::ranges::equal(input.elements, integers_in(value),
                              [&](const Expr& form, int64_t number) { return bind_number(form, number); });
  }

  bool bind_shape(const ir::Tensor& tensor, ElementType type, const std::vector<int64_t>& shape) {
    return type == tensor.type() &&
           std::ranges::equal(tensor.shape(), shape,
                              [&](const Expr& form, int64_t size) { return bind_number(form, size); });
  }

  bool bind_number(const Expr& form, int64_t number) {
    if (const auto literal = form.as_int()) return *literal == number;
    const bool is_negated = form.op() != expr::Op::symbol;
    if (is_negated ? number > 0 || number < -INT32_MAX : number < 0 || number > INT32_MAX) return false;
    const auto symbol = static_cast<size_t>((is_negated ? -form : form).payload().integer);
    if (symbol >= values_.size()) values_.resize(symbol + 1, kUnbound);
    if (values_[symbol] == kUnbound) values_[symbol] = std::abs(number);
    return values_[symbol] == std::abs(number);
  }

  static constexpr int64_t kUnbound = -1;
  std::vector<int64_t> values_;
};

bool is_constant_read(const Operand* operand, const std::optional<Digest>& digest) {
  if (operand == nullptr || !digest) return operand == nullptr && !digest;
  const auto* constant = std::get_if<ir::Tensor>(&operand->content);
  return constant != nullptr && constant->digest() == *digest;
}

}  // namespace

std::vector<int64_t> integers_in(const Value& value) {
  std::vector<int64_t> integers;
  if (!is_float(value.type())) {
    for (int64_t i = 0; i < value.size(); ++i) integers.push_back(element_as_int(value, i));
    return integers;
  }
  for (size_t first = 0; first + sizeof(uint16_t) <= value.bytes().size(); first += sizeof(uint16_t)) {
    uint16_t bits = 0;
    std::memcpy(&bits, &value.bytes()[first], sizeof bits);
    integers.push_back(bits);
  }
  return integers;
}

std::optional<std::vector<int64_t>> bind(const Segment& segment, const Scope& scope) {
  for (const auto& [name, digest] : segment.constants_read) {
    if (!is_constant_read(scope.find(name), digest)) return std::nullopt;
  }
  Binder binder;
  for (size_t i = 0; i < segment.inputs.size(); ++i) {
    if (!binder.bind(segment.inputs[i], segment.graph.inputs[i], scope)) return std::nullopt;
  }
  return std::move(binder).values();
}

}  // namespace pumice::onnx
