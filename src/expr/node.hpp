// The inside of an expression. Only this layer includes it.
#pragma once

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

/// Throws UnsupportedError.
[[noreturn]] void fail_too_intricate();

Interval bounds_of(const Node& node);
/// Every value of an integer type, as far as an Interval can hold them.
Interval range_of(Type type);

}  // namespace pumice::expr
