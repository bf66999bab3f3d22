// The one form in which operators define a KV cache that gains slices at a different position in each row.
// It is an ordinary Map, so the evaluator needs no code for it, but `passes::with_appends` can recognise it.
#pragma once

#include "ir/tensor.hpp"

namespace pumice::ir {

/// `past` with the slices of `added` written along `axis`, beginning at `start`. A row is one index of axis
/// 0.
struct CacheUpdate {
  Tensor past;
  Tensor added;
  size_t axis;
  /// It may depend on axis 0 and on data. The operator must check that it lies from 0 to the length of
  /// `past`.
  Expr start;
  /// Whether the slices after the new ones are those of `past`. Otherwise they are zeros.
  bool keeps_rest;
};

/// The shape differs from that of `added` only along the axis.
Tensor updated(const CacheUpdate& update, const Shape& shape);
/// The inverse of `updated`. It finds nothing if the simplifier could remove one of the three cases.
std::optional<CacheUpdate> as_cache_update(const Tensor& tensor);

}  // namespace pumice::ir
