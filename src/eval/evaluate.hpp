// The reference evaluator: computes tensors on the host, straight from their definitions.
#pragma once

#include "ir/tensor.hpp"

namespace pumice::eval {

/// Computes the tensors `roots`. `inputs` holds the graph's inputs by position, and `symbols` holds the
/// symbols' values by number. The function keeps no state, so any number of threads may call it.
///
/// Sums of floats accumulate in float64, and intermediate tensors of 16-bit floats are kept in float32. If a
/// root is an input or a constant, or a reshape of either, its result shares that value's memory. The results
/// of equal roots share their memory too.
///
/// `is_cancelled` is polled every few milliseconds of work. If it returns true, CancelledError is thrown.
std::vector<Value> evaluate(std::span<const ir::Tensor> roots, std::span<const Value> inputs = {},
                            std::span<const int64_t> symbols = {},
                            const std::function<bool()>& is_cancelled = nullptr);

/// Whether two constant tensors are Maps of one shape that read the same `ir::Constant` tensors, as the high
/// and the low parts of a weight are.
bool can_share_a_sweep(const ir::Tensor& a, const ir::Tensor& b);
/// Computes tensors that `can_share_a_sweep`. What their definitions have in common is evaluated once.
std::vector<Value> values_in_one_sweep(std::span<const ir::Tensor> maps);

/// Estimates the work of computing this tensor alone, without its operands: the number of elements times the
/// length of the reduction, if any. Dynamic sizes count with their example values.
double work_of(const ir::Tensor& tensor);

/// Whether the tensor is a constant that is small and cheap enough to be computed at compile time.
bool can_fold(const ir::Tensor& tensor);
/// Computes a constant tensor, and returns an `ir::Constant` that holds the elements. Throws UnsupportedError
/// unless `can_fold` is true for the tensor.
ir::Tensor folded(const ir::Tensor& constant);

/// Computes a tensor for which `is_constant` holds. Unlike `folded`, this puts no limit on the work.
inline Value value_of(const ir::Tensor& constant) { return evaluate({&constant, 1}).front(); }

}  // namespace pumice::eval
