// The inside of an expression. Only this layer includes it.
#pragma once

#include <array>

#include "expr/expr.hpp"

namespace pumice::expr {

struct Node {
  Op op;
  Type type;
  Scalar payload;
  std::vector<Expr> operands;
  std::shared_ptr<const Source> source;

  // These follow from the above.
  Digest digest;
  Interval bounds;
  uint64_t axes = 0;
  int depth = 1;
  int tree_size = 1;
  bool uses_data = false;
  bool uses_symbols = false;
};

/// A node as given, without simplification.
Expr make_node(Op op, Type type, std::vector<Expr> operands, Scalar payload = {},
               std::shared_ptr<const Source> source = nullptr);

/// An operation on one value of each operand, as `value_of` gives them.
template <class OperandValue>
Scalar computed(Op op, Type type, std::span<const Expr> operands, const OperandValue& value_of) {
  std::array<Scalar, 3> values{};
  const std::array<const Scalar*, 3> pointers{values.data(), &values[1], &values[2]};
  for (size_t i = 0; i < operands.size(); ++i) values.at(i) = value_of(operands[i]);
  Scalar result{};
  compute(op, type, operands.back().type(), std::span(pointers).first(operands.size()), {&result, 1});
  return result;
}

/// Throws UnsupportedError.
[[noreturn]] void fail_too_intricate();

Interval bounds_of(const Node& node);
/// Every value of an integer type, as far as an Interval can hold them.
Interval range_of(Type type);

}  // namespace pumice::expr
