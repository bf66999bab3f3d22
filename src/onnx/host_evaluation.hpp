// Computes a size on the host, if it follows from small tensors that are there already.
//
// Each read-back makes the device wait for the host. Models often derive several sizes from the same few
// numbers, such as the counts of a mask and of its inverse. Once the first read-back has brought those
// numbers to the host, it works out the other sizes in less time than a wait would take.
#pragma once

#include "ir/tensor.hpp"

namespace pumice::onnx {

/// Returns a definition of `tensor` that is quick to evaluate. Returns nothing if the host could get another
/// result than the device, which may hold floats in another precision and rounds them differently.
std::optional<ir::Tensor> for_host_evaluation(const ir::Tensor& tensor);

/// Evaluates such a definition. `inputs` has the segment's inputs by position, with null for those that are
/// not on the host. Returns nothing if the definition needs one of those, or would take too long.
///
/// It is safe to call with symbols that break the segment's guards.
std::optional<Value> evaluated_on_host(const ir::Tensor& definition, std::span<const Value* const> inputs,
                                       std::span<const int64_t> symbol_values);

}  // namespace pumice::onnx
