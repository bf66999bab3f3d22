// Sorts a graph's nodes topologically, and finds the values that the graph reads from enclosing graphs.
#pragma once

#include "onnx/model.hpp"

namespace pumice::onnx {

/// Sorts `graph.nodes`, drops their trailing empty inputs, and fills in `captures` for each node and for the
/// graph. The subgraphs' `captures` must already be filled in. Throws ModelError for a cycle, or for a name
/// that is defined twice. Every graph passes through here, so this also calls `separate_string_labels`.
void resolve_topology(Graph& graph);

}  // namespace pumice::onnx
