// Constant folding: computes once, on the host, what does not depend on the inputs. It also removes work on
// empty tensors.
//
//   before:  y = x * (gamma / sqrt(variance + epsilon))
//   after:   y = x * folded_constant
//
// Folding never makes a large constant from small ones. A mere view of a constant, such as a transposed
// weight, is not folded either: the matmul that reads it will rearrange it anyway, so folding would copy the
// weight twice.
#pragma once

#include "ir/graph.hpp"

namespace pumice::passes {

ir::Graph simplify(const ir::Graph& graph);

}  // namespace pumice::passes
