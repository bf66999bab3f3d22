#pragma once

#include "ir/tensor.hpp"

namespace pumice::passes {

/// Whether it is a Map or a Reshape.
bool is_computed_by_element(const ir::Tensor& tensor);

/// Whether the tensor only moves, pads or casts the elements of one other, so that reading through it
/// costs no more than reading a stored copy.
bool is_view(const ir::Tensor& tensor);

/// For a load in the definition of the Map or Reshape `tensor` that reads every element of its source
/// exactly once: the indices of `tensor` as expressions of the source's axes.
std::optional<ir::Indices> inverse_of(const ir::Tensor& tensor, const ir::Expr& load);

}  // namespace pumice::passes
