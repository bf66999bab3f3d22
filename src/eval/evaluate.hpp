// The reference evaluator: computes tensors on the host, straight from their definitions.
#pragma once

#include "ir/tensor.hpp"

namespace pumice::eval {

/// Computes `roots`, given the graph's inputs by position and its symbols' values by number. It keeps no
/// state, so any number of threads may call it.
///
/// Float sums accumulate in float64, and 16-bit floats other than the results are kept in float32.
/// A root that is an input or a constant, or a reshape of one, shares that value's memory, as equal roots do.
///
/// `is_cancelled` is asked every few milliseconds of work; once it says yes, this throws CancelledError.
std::vector<Value> evaluate(std::span<const ir::Tensor> roots, std::span<const Value> inputs = {},
                            std::span<const int64_t> symbols = {},
                            const std::function<bool()>& is_cancelled = nullptr);

/// The points at which the tensor's own definition is evaluated, for the symbols' examples.
double steps_of(const ir::Tensor& tensor);

/// Whether the tensor is a constant that may be computed while a model is compiled.
bool can_fold(const ir::Tensor& tensor);
/// The same elements, stored. Throws UnsupportedError unless `can_fold`.
ir::Tensor folded(const ir::Tensor& constant);

/// Computes a tensor for which `is_constant` holds, whatever that costs.
inline Value value_of(const ir::Tensor& constant) { return evaluate({&constant, 1}).front(); }

}  // namespace pumice::eval
