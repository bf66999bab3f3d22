// Questions about a tensor's definition, which several passes ask.
#pragma once

#include "ir/tensor.hpp"

namespace pumice::passes {

/// Whether the tensor is a Map or a Reshape, so that one expression gives each element.
bool is_computed_by_element(const ir::Tensor& tensor);

/// Whether the tensor only moves, pads or casts the elements of one other tensor, or of a KV cache and its
/// pending slices. Inlining it then costs little more than reading a stored copy would.
bool is_view(const ir::Tensor& tensor);

/// Whether the tensor is a large constant with 8 bits or fewer for each element.
bool is_quantised_weight(const ir::Tensor& tensor);
/// Whether the tensor is a float constant, or a view of one. The host can pack a function of those.
bool is_float_weight(ir::Tensor tensor);
/// Whether the tensor is a quantised weight that a few elementwise steps have turned into floats. Those steps
/// are inlined into each kernel that reads it, so that the weight stays small in device memory.
bool is_dequantised(const ir::Tensor& tensor);

/// `load` is part of the definition of `tensor`, which is a Map or a Reshape. If it reads every element of
/// its source exactly once, this returns the inverse mapping: the indices of `tensor` as expressions of the
/// source's axes.
std::optional<ir::Indices> inverse_of(const ir::Tensor& tensor, const ir::Expr& load);

}  // namespace pumice::passes
