// Helpers that the classifiers and regressors of the domain ai.onnx.ml share.
#pragma once

#include "onnx/ops/host_values.hpp"

namespace pumice::onnx::ops {

inline constexpr Types kFeatureTypes{float32, float64, int32, int64};
inline constexpr AttributeRule kPostTransform{"post_transform", Kind::string,
                                              "NONE|SOFTMAX|LOGISTIC|SOFTMAX_ZERO|PROBIT"};

/// Returns the input features as a matrix with one row for each sample. A vector becomes a single row.
Tensor as_rows(const Tensor& x);
/// Applies a `post_transform` to rows of scores.
Tensor post_transformed(const Tensor& scores, std::string_view name);

/// The class labels in the attributes of a classifier or of ZipMap. Throws ModelError if there are none.
Value class_labels(const Node& node);
/// A node's class labels, as a type that `HostContext::prepared` can construct once and cache.
struct Labels : Value {
  explicit Labels(const NodeView& node) : Value(class_labels(node.node())) {}
};
/// The element type of a node's class labels, string or int64, for use as `Signature::output_type`.
KnownType label_type(const Node& node);

}  // namespace pumice::onnx::ops
