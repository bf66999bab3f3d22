// The simplifier for index arithmetic. It removes the divisions and remainders that reshapes and tiling
// introduce, which lets later passes see which accesses are contiguous and in range. For example, with 0 <= j
// < 4, `(i * 4 + j) / 4` becomes `i`. Only files in src/expr include this header.
#pragma once

#include "expr/expr.hpp"

namespace pumice::expr {

/// The simplified form of `op` on indices, or nothing if no rule applies.
std::optional<Expr> simplify_index(Op op, const std::vector<Expr>& operands);

}  // namespace pumice::expr
