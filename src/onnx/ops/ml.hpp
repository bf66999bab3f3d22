// What the models of the domain ai.onnx.ml share.
#pragma once

#include "onnx/ops/host_values.hpp"

namespace pumice::onnx::ops {

inline constexpr Types kFeatureTypes{float32, float64, int32, int64};
inline constexpr AttributeRule kPostTransform{"post_transform", Kind::string,
                                              "NONE|SOFTMAX|LOGISTIC|SOFTMAX_ZERO|PROBIT"};

/// Features as a matrix. A vector is one row.
Tensor as_rows(const Tensor& x);
/// Applies a `post_transform` to rows of scores.
Tensor post_transformed(const Tensor& scores, std::string_view name);

/// The labels of a classifier or of ZipMap. Throws ModelError if there are none.
Value class_labels(const Node& node);
/// The same, for `HostContext::prepared`.
struct Labels : Value {
  explicit Labels(const NodeView& node) : Value(class_labels(node.node())) {}
};
/// For a signature: their type.
KnownType label_type(const Node& node);

/// Sets a classifier's outputs: the label of each row's best score, and the transformed scores.
void set_classes(HostContext& node, const Value& labels, const Tensor& scores);

}  // namespace pumice::onnx::ops
