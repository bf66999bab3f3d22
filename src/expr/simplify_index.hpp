// The algebra of indices, which removes the divisions that reshapes and tiling bring in and so shows which
// accesses are contiguous and in range. Only this layer includes it.
#pragma once

#include "expr/expr.hpp"

namespace pumice::expr {

/// The simplified form of `op` on indices, or nothing if no rule applies.
std::optional<Expr> simplify_index(Op op, const std::vector<Expr>& operands);

}  // namespace pumice::expr
