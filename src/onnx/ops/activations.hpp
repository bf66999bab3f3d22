// The activations that other operators have built in.
#pragma once

#include "onnx/ops/common.hpp"

namespace pumice::onnx::ops {

struct Activation {
  std::string_view name;
  /// How many of `alpha` and `beta` it uses.
  int parameter_count;
  float alpha;
  float beta;
  Expr (*function)(const Expr& x, double alpha, double beta);

  Expr operator()(const Expr& x) const { return function(x, alpha, beta); }
};

/// One of those that recurrent operators may name, in any case, with its default parameters. Throws
/// UnsupportedError.
Activation activation_named(std::string_view name);

inline Expr sigmoid(const Expr& x) { return 1 / (exp(-x) + 1); }
inline Expr softplus(const Expr& x) { return max(x, 0) + log1p(exp(-abs(x))); }
Expr gelu(const Expr& x, bool by_tanh);

}  // namespace pumice::onnx::ops
