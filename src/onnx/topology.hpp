// The order of a graph's nodes, and what the graph reads from outside itself.
#pragma once

#include "onnx/model.hpp"

namespace pumice::onnx {

/// Sorts `graph.nodes`, drops their trailing empty inputs, and fills their captures and the graph's, given
/// those of the subgraphs. Throws ModelError for a cycle, or a name that is defined twice.
void resolve_topology(Graph& graph);

}  // namespace pumice::onnx
