// The internal representation of an expression. Only files in src/expr include this header.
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

  // The remaining fields are derived from the fields above when the node is made.
  Digest digest;
  Interval bounds;
  uint64_t axes = 0;
  int depth = 1;
  int tree_size = 1;
  bool uses_data = false;
  bool uses_symbols = false;
};

/// Makes a node exactly as given, without simplifying it.
Expr make_node(Op op, Type type, std::vector<Expr> operands, Scalar payload = {},
               std::shared_ptr<const Source> source = nullptr);

/// Computes `op` on scalars and returns the result. The callback `value_of` gives the value of each operand.
template <class OperandValue>
Scalar computed(Op op, Type type, std::span<const Expr> operands, const OperandValue& value_of) {
  std::array<Scalar, 3> values{};
  const std::array<const Scalar*, 3> pointers{values.data(), &values[1], &values[2]};
  for (size_t i = 0; i < operands.size(); ++i) values.at(i) = value_of(operands[i]);
  Scalar result{};
  compute(op, type, operands.back().type(), std::span(pointers).first(operands.size()), {&result, 1});
  return result;
}

/// Throws the UnsupportedError for an expression that exceeds the limits on depth, terms or factors.
[[noreturn]] void fail_too_intricate();

Interval bounds_of(const Node& node);
/// The whole range of an integer type. The 64-bit types give an unbounded Interval.
Interval range_of(Type type);

}  // namespace pumice::expr
