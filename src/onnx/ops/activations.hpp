// Activation functions that other operators apply as one of their steps, as LSTM and FusedConv do.
#pragma once

#include "onnx/ops/common.hpp"

namespace pumice::onnx::ops {

struct Activation {
  std::string_view name;
  /// How many parameters the function uses: 0, 1 (`alpha`) or 2 (`alpha` and `beta`).
  int parameter_count;
  float alpha;
  float beta;
  Expr (*function)(const Expr& x, double alpha, double beta);

  Expr operator()(const Expr& x) const { return function(x, alpha, beta); }
};

/// Looks up an activation that recurrent operators may name, ignoring letter case, and returns it with its
/// default parameters. Throws UnsupportedError for an unknown name.
Activation activation_named(std::string_view name);

inline Expr sigmoid(const Expr& x) { return 1 / (exp(-x) + 1); }
inline Expr softplus(const Expr& x) { return max(x, 0) + log1p(exp(-abs(x))); }
Expr gelu(const Expr& x, bool by_tanh);

}  // namespace pumice::onnx::ops
