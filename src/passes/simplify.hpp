#pragma once

#include "ir/graph.hpp"

namespace pumice::passes {

/// Computes on the host what does not depend on the inputs, and removes work on empty tensors.
///
/// A constant never grows, and a mere view of one, such as a transposed weight, is left for its reader to
/// pack, so that a weight is not copied twice.
ir::Graph simplify(const ir::Graph& graph);

}  // namespace pumice::passes
