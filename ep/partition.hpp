// Which nodes of a graph Pumice takes.
#pragma once

#include "graph_reader.hpp"

namespace pumice::ep {

/// Groups of nodes that each become one session. No path leaves a group and comes back to it.
std::vector<Nodes> claimed_groups(const Api& api, const OrtGraph* graph);

}  // namespace pumice::ep
