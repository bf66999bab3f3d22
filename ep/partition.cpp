#include "partition.hpp"

#include <algorithm>
#include <unordered_map>

#include "onnx/check.hpp"

namespace pumice::ep {
namespace {

/// Only tensors can pass between ONNX Runtime and a plugin.
bool is_supported(const GraphReader& reader, const Nodes& nodes, const ValueInfos& outputs) try {
  const onnx::Model model = reader.model_of(nodes, outputs);
  return std::ranges::all_of(model.graph.outputs, &onnx::Declaration::has_type) &&
         onnx::check(model, onnx::Registry::standard()).problems.empty();
} catch (const Error&) {
  return false;
}

bool is_free(const Api& api, const OrtNode* node) {
  const char* owner = api.get<const char*>(api->Node_GetEpName, node);
  return owner == nullptr || *owner == '\0';
}

/// ONNX Runtime offers a subgraph before the If, Loop or Scan that holds it, which is better taken whole.
bool belongs_to_control_flow(const Api& api, const OrtGraph* graph) {
  const auto* parent = api.get<const OrtNode*>(api->Graph_GetParentNode, graph);
  return parent != nullptr && !onnx::Registry::standard()
                                   .versions(api.get<const char*>(api->Node_GetDomain, parent),
                                             api.get<const char*>(api->Node_GetOperatorType, parent))
                                   .empty();
}

/// A node joins the first group that can have all it reads. That is a later one than its producers' if a node
/// of another provider lies between.
std::vector<Nodes> group_by_node(const Api& api, const GraphReader& reader, const Nodes& nodes) {
  struct Ready {
    /// The first group that can read the value, and the first that can read what others make of it.
    size_t for_us = 0;
    size_t after_others = 0;
  };
  std::unordered_map<std::string, Ready> ready;
  std::vector<Nodes> groups;
  for (const OrtNode* node : nodes) {
    const bool is_ours = is_free(api, node) && is_supported(reader, {node}, reader.outputs_of(node));
    size_t group = 0;
    for (const OrtValueInfo* value : reader.values_read_by(node)) {
      const Ready& input = ready[reader.name_of(value)];
      group = std::max(group, is_ours ? input.for_us : input.after_others);
    }
    for (const OrtValueInfo* value : reader.outputs_of(node))
      ready[reader.name_of(value)] = {group, is_ours ? group + 1 : group};
    if (!is_ours) continue;
    groups.resize(std::max(groups.size(), group + 1));
    groups[group].push_back(node);
  }
  return groups;
}

}  // namespace

std::vector<Nodes> claimed_groups(const Api& api, const OrtGraph* graph) {
  const GraphReader reader(api, graph, GraphReader::Weights::borrowed);
  const Nodes nodes = reader.nodes_of(graph);
  const bool takes_all =
      std::ranges::all_of(nodes, [&](const OrtNode* node) { return is_free(api, node); }) &&
      is_supported(reader, nodes, reader.outputs_of(graph));
  if (!takes_all) return group_by_node(api, reader, nodes);
  if (nodes.empty() || belongs_to_control_flow(api, graph)) return {};
  return {nodes};
}

}  // namespace pumice::ep
