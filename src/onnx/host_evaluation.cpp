#include "onnx/host_evaluation.hpp"

#include <algorithm>
#include <cmath>

#include "eval/evaluate.hpp"
#include "expr/node.hpp"
#include "expr/walk.hpp"
#include "ir/builder.hpp"
#include "ir/graph.hpp"
#include "support/element_type.hpp"

namespace pumice::onnx {
namespace {

/// The evaluator takes about as long for this many elements as the device takes to answer.
constexpr double kMostEvaluatedElements = 4 * ir::kMostKnownElements;

bool is_exact_everywhere(const ir::Tensor& tensor) {
  const std::vector<ir::Expr> expressions = ir::expressions_in(tensor.definition());
  const auto is_computed_float = [](const ir::Expr& node) {
    return is_float(node.type()) && !node.is_dimension();
  };
  return !is_float(tensor.type()) && tensor.as<ir::Recur>() == nullptr && !ir::uses_step(expressions) &&
         !ir::uses_step(tensor.shape()) &&
         std::ranges::none_of(expr::nodes_of(expressions), is_computed_float);
}

/// Infinite if a size is negative.
double elements_in(const ir::Shape& shape, std::span<const int64_t> symbol_values) {
  double count = 1;
  for (const int64_t size : ir::evaluate(shape, symbol_values)) {
    if (size < 0) return HUGE_VAL;
    count *= static_cast<double>(size);
  }
  return count;
}

/// Computes a few elements that are short expressions of the inputs. Setting up the evaluator would take ten
/// times as long, and a loop may need several such elements in each iteration.
class ScalarEvaluator {
 public:
  ScalarEvaluator(std::span<const Value> inputs, std::span<const int64_t> symbol_values)
      : inputs_(inputs), symbol_values_(symbol_values) {}

  static bool suits(const ir::Tensor& tensor) {
    constexpr int kLargestTree = 512;
    const auto is_input = [](const ir::Tensor& operand) { return operand.as<ir::Input>() != nullptr; };
    const auto* map = tensor.as<ir::Map>();
    return map != nullptr && tensor.rank() == 1 && tensor.type() == ElementType::int64 &&
           map->body.tree_size() <= kLargestTree && std::ranges::all_of(tensor.operands(), is_input);
  }

  std::vector<int64_t> elements_of(const ir::Tensor& tensor) {
    std::vector<int64_t> elements(expr::evaluate(tensor.shape().front(), symbol_values_));
    for (index_ = 0; index_ < std::ssize(elements); ++index_)
      elements[index_] = value_of(tensor.as<ir::Map>()->body).integer;
    return elements;
  }

 private:
  [[nodiscard]] expr::Scalar value_of(const ir::Expr& node) const {
    switch (node.op()) {
      case expr::Op::literal: return node.payload();
      case expr::Op::symbol: return {.integer = expr::evaluate(node, symbol_values_)};
      case expr::Op::axis: return {.integer = index_};
      case expr::Op::load: return {.integer = loaded(node)};
      case expr::Op::select: return value_of(node[value_of(node[0]).integer != 0 ? 1 : 2]);
      default:
        return expr::computed(node.op(), node.type(), node.operands(),
                              [&](const ir::Expr& operand) { return value_of(operand); });
    }
  }

  /// An index out of range gives an unspecified value, as on the device.
  [[nodiscard]] int64_t loaded(const ir::Expr& load) const {
    const Value& input = inputs_[ir::Tensor::read_by(load).as<ir::Input>()->position];
    if (input.size() == 0) return 0;
    int64_t position = 0;
    for (size_t axis = 0; axis < input.shape().size(); ++axis) {
      const int64_t size = input.shape()[axis];
      position = (position * size) + std::clamp<int64_t>(value_of(load[axis]).integer, 0, size - 1);
    }
    return element_as_int(input, position);
  }

  std::span<const Value> inputs_;
  std::span<const int64_t> symbol_values_;
  int64_t index_ = 0;
};

}  // namespace

std::optional<ir::Tensor> for_host_evaluation(const ir::Tensor& tensor) {
  constexpr size_t kMostTensors = 64;
  constexpr int64_t kMostInlined = 16;
  const std::vector<ir::Tensor> sources = ir::topological_order({&tensor, 1});
  if (sources.size() > kMostTensors || !std::ranges::all_of(sources, is_exact_everywhere))
    return std::nullopt;
  // The evaluator's time for so few elements depends on how many tensors it computes.
  if (tensor.size().as_int().value_or(INT64_MAX) > kMostInlined) return tensor;
  const std::vector<ir::Expr> elements = ir::inlined_elements(tensor).value();
  std::vector<ir::Tensor> read;
  for (const ir::Expr& load : expr::loads_in(elements)) {
    if (std::ranges::count(read, ir::Tensor::read_by(load)) == 0) read.push_back(ir::Tensor::read_by(load));
  }
  if (read.size() > ir::kMostOperands) return tensor;
  return ir::reshape(ir::from_elements(tensor.type(), elements), tensor.shape());
}

std::optional<Value> evaluated_on_host(const ir::Tensor& definition, std::span<const Value* const> inputs,
                                       std::span<const int64_t> symbol_values) {
  std::vector<Value> values(inputs.size(), Value::none());
  double work = 0;
  for (const ir::Tensor& tensor : ir::topological_order({&definition, 1})) {
    const double elements = elements_in(tensor.shape(), symbol_values);
    if (const auto* input = tensor.as<ir::Input>()) {
      if (input->position >= inputs.size() || inputs[input->position] == nullptr) return std::nullopt;
      values[input->position] = *inputs[input->position];
    } else if (const auto* reshape = tensor.as<ir::Reshape>()) {
      if (elements != elements_in(reshape->source.shape(), symbol_values)) return std::nullopt;
    } else if (const auto* scatter = tensor.as<ir::Scatter>()) {
      work += elements + elements_in(scatter->updates.shape(), symbol_values);
    } else if (tensor.as<ir::Constant>() == nullptr) {
      const std::optional<ir::Reduce> reduction = ir::as_reduction(tensor);
      work += elements * (reduction ? std::max(elements_in(reduction->extents, symbol_values), 1.0) : 1);
    }
  }
  if (!(work <= kMostEvaluatedElements)) return std::nullopt;
  const auto* reshape = definition.as<ir::Reshape>();
  if (const ir::Tensor& list = reshape != nullptr ? reshape->source : definition;
      ScalarEvaluator::suits(list))
    return Value(ir::evaluate(definition.shape(), symbol_values),
                 ScalarEvaluator(values, symbol_values).elements_of(list));
  return eval::evaluate({&definition, 1}, values, symbol_values).front();
}

}  // namespace pumice::onnx
