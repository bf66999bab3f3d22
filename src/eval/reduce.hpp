// Reductions. Each function returns the elements of a tensor of `shape`, in row-major order.
#pragma once

#include "eval/sweep.hpp"

namespace pumice::eval {

std::vector<expr::Scalar> reduce(const ir::Reduce& reduction, std::span<const int64_t> shape,
                                 const Bindings& bindings);

std::vector<expr::Scalar> scatter(const ir::Scatter& scatter, int64_t size, const Bindings& bindings);

/// Evaluates a contraction of floats. The result is what `reduce` would give, but each element of the two
/// operands is evaluated only once, not once for every multiplication that uses it.
std::vector<expr::Scalar> contract(const ir::Contract& contraction, std::span<const int64_t> shape,
                                   const Bindings& bindings);

}  // namespace pumice::eval
