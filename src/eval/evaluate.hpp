// The reference evaluator: computes tensors on the host, straight from their definitions.
#pragma once

#include "ir/tensor.hpp"

namespace pumice::eval {

/// Computes `roots`, given the graph's inputs by position and its symbols' values by number. It keeps no
/// state, so any number of threads may call it.
///
/// Float sums accumulate in float64, and 16-bit floats other than the results are kept in float32.
/// A root that is an input or a constant, or a reshape of one, shares that value's memory, as equal roots do.
std::vector<Value> evaluate(std::span<const ir::Tensor> roots, std::span<const Value> inputs = {},
                            std::span<const int64_t> symbols = {});

}  // namespace pumice::eval
