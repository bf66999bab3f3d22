// Which nodes of a graph Pumice takes.
#pragma once

#include "abilities.hpp"
#include "graph_reader.hpp"

namespace pumice::ep {

struct Claims {
  /// Each becomes one session. No path leaves a group and comes back to it.
  std::vector<Nodes> groups;
  /// Ifs that cannot be in a group. They are assigned to our provider, but ONNX Runtime's own If kernel runs
  /// them.
  Nodes branches;
};

Claims claims_in(const Api& api, const Abilities& abilities, const OrtGraph* graph);

}  // namespace pumice::ep
