#pragma once

#include "ir/tensor.hpp"

namespace pumice::passes {

/// Whether it is a Map or a Reshape.
bool is_computed_by_element(const ir::Tensor& tensor);

/// Whether the tensor only moves, pads or casts the elements of one other, so that reading through it
/// costs no more than reading a stored copy.
bool is_view(const ir::Tensor& tensor);

/// Whether it is a large constant of 8 bits or fewer an element: a quantised weight.
bool holds_codes(const ir::Tensor& tensor);
/// Whether it is such a weight, widened in a few steps. Those are left to each kernel that reads it, so that
/// the weight stays packed.
bool is_dequantised(const ir::Tensor& tensor);

/// For a load in the definition of the Map or Reshape `tensor` that reads every element of its source
/// exactly once: the indices of `tensor` as expressions of the source's axes.
std::optional<ir::Indices> inverse_of(const ir::Tensor& tensor, const ir::Expr& load);

}  // namespace pumice::passes
