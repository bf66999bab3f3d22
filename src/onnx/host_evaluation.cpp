#include "onnx/host_evaluation.hpp"

#include <algorithm>
#include <cmath>

#include "eval/evaluate.hpp"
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
  return eval::evaluate({&definition, 1}, values, symbol_values).front();
}

}  // namespace pumice::onnx
