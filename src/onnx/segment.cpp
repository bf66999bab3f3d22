#include "onnx/segment.hpp"

#include <algorithm>
#include <cstring>

#include "expr/walk.hpp"
#include "onnx/host_evaluation.hpp"
#include "support/element_type.hpp"

namespace pumice::onnx {
namespace {

using ir::Expr;

/// Finds the symbols' values from a run's inputs. The first occurrence of a symbol sets its value, and every
/// later occurrence must have the same value.
class Binder {
 public:
  bool bind(const SegmentInput& input, const ir::Tensor& tensor, const Scope& scope) {
    const Operand* operand = input.find_in(scope);
    on_host_.push_back(operand != nullptr ? operand->on_host() : nullptr);
    if (input.source == SegmentInput::Source::random_seed || input.source == SegmentInput::Source::iteration)
      return true;
    if (input.definition) {
      const std::optional<Value> value = evaluated_on_host(*input.definition, on_host_, values_);
      return value && bind_value(input, tensor, *value);
    }
    if (on_host_.back() != nullptr) return bind_value(input, tensor, *on_host_.back());
    const DeviceTensor* on_device = operand != nullptr ? operand->on_device() : nullptr;
    return on_device != nullptr && input.elements.empty() && !input.fixed &&
           bind_shape(tensor, on_device->type, on_device->shape);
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
  /// For each input so far, its value, or null if that is not on the host.
  std::vector<const Value*> on_host_;
};

bool is_constant_read(const Operand* operand, const std::optional<Digest>& digest) {
  if (operand == nullptr || !digest) return operand == nullptr && !digest;
  const auto* constant = std::get_if<ir::Tensor>(&operand->content);
  return constant != nullptr && constant->digest() == *digest;
}

}  // namespace

const Operand* SegmentInput::find_in(const Scope& scope) const {
  if (source == Source::operand) return scope.find(name);
  const auto found = source == Source::read_back ? scope.read_backs.find(request) : scope.read_backs.end();
  return found != scope.read_backs.end() && position < found->second.size() ? &found->second[position]
                                                                            : nullptr;
}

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
