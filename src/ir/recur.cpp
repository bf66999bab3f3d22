// Implements `recur` from builder.hpp. It calls the step function once on a placeholder, and turns the result
// into a self-contained graph: tensors that the step reads from outside become arguments of that graph.
#include <algorithm>
#include <unordered_set>

#include "expr/walk.hpp"
#include "ir/builder.hpp"
#include "ir/graph.hpp"
#include "support/element_type.hpp"
#include "support/fail.hpp"

namespace pumice::ir {
namespace {

bool mentions(const Tensor& tensor, const Expr& step) {
  return std::ranges::count(expr::nodes_of(expressions_in(tensor.definition())), step) > 0;
}

/// Builds the Recur for the traced step `next`, in which `placeholder` stands for the history of states.
/// Tensors that do not vary from step to step are moved out of the step, and passed in as arguments.
Recur closed(const Tensor& initial, const Tensor& next, const Tensor& placeholder, const Expr& step) {
  std::vector<Tensor> arguments;
  std::unordered_set<Tensor> varying{placeholder};
  Replacements inside{{placeholder, input(0, placeholder.type(), placeholder.shape())}};
  for (const Tensor& tensor : topological_order({&next, 1})) {
    const bool reads_varying = std::ranges::any_of(
        tensor.operands(), [&](const Tensor& operand) { return varying.contains(operand); });
    if (!reads_varying && tensor != next && !mentions(tensor, step)) continue;
    ensure(tensor.as<Recur>() == nullptr, "recurrences do not nest");
    for (const Tensor& operand : tensor.operands()) {
      if (inside.contains(operand)) continue;
      if (operand.is_constant()) {
        // A constant stays inside the step, so that a matmul there can pack it as weights.
        inside.emplace(operand, operand);
        continue;
      }
      // An argument is stored in memory in its own type, where a 16-bit float would be rounded and could
      // overflow. So 16-bit floats are passed as float32.
      arguments.push_back(is_16_bit_float(operand.type()) ? converted(operand, ElementType::float32)
                                                          : operand);
      inside.emplace(operand, converted(input(arguments.size(), arguments.back().type(), operand.shape()),
                                        operand.type()));
    }
    varying.insert(tensor);
    inside.emplace(tensor, rebuilt(tensor, inside));
  }
  return {initial, inside.at(next), std::move(arguments)};
}

}  // namespace

Tensor recur(const Tensor& initial, const Expr& steps,
             const std::function<Tensor(const Tensor& previous, const Expr& step)>& next) {
  Shape shape = initial.shape();
  shape.insert(shape.begin(), steps + 1);
  const Tensor placeholder = input(SIZE_MAX, initial.type(), shape);
  const Expr step = expr::symbol(kStep, 0);
  const Tensor previous = map(initial.shape(), [&](Indices at) {
    at.insert(at.begin(), step);
    return placeholder(at);
  });
  const Tensor traced = next(previous, step);
  ensure(traced.type() == initial.type() && example_shape(traced.shape()) == example_shape(initial.shape()),
         "a step keeps the state's type and shape");
  return {initial.type(), shape, closed(initial, map(initial.shape(), traced), placeholder, step)};
}

}  // namespace pumice::ir
