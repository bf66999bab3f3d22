#include "partition.hpp"

#include <algorithm>
#include <unordered_map>

#include "onnx/check.hpp"

namespace pumice::ep {
namespace {

class Partition {
 public:
  Partition(const Api& api, const Abilities& abilities, const OrtGraph* graph)
      : api_(api),
        abilities_(abilities),
        graph_(graph),
        reader_(api, graph, GraphReader::Weights::borrowed),
        nodes_(reader_.nodes_of(graph)),
        parent_(api.get<const OrtNode*>(api->Graph_GetParentNode, graph)) {}

  [[nodiscard]] Claims claims() const {
    if (nodes_.empty() || (parent_ != nullptr && !abilities_.can_fuse_in_subgraphs)) return {};
    // ONNX Runtime would go on to expand it into a Loop, and lose what was fused in its body.
    if (parent_ != nullptr && operator_of(parent_) == "SequenceMap") return {};
    if (!can_fuse(nodes_, reader_.outputs_of(graph_))) return {groups_by_node(), branches()};
    return is_taken_with_parent() ? Claims() : Claims{{nodes_}};
  }

 private:
  [[nodiscard]] std::string operator_of(const OrtNode* node) const {
    return onnx::qualified_name(api_.get<const char*>(api_->Node_GetDomain, node),
                                api_.get<const char*>(api_->Node_GetOperatorType, node));
  }

  [[nodiscard]] bool is_free(const OrtNode* node) const {
    const char* owner = api_.get<const char*>(api_->Node_GetEpName, node);
    return owner == nullptr || *owner == '\0';
  }

  /// Only tensors can pass between ONNX Runtime and a plugin.
  [[nodiscard]] bool can_fuse(const Nodes& nodes, const ValueInfos& outputs) const try {
    const auto may_join = [&](const OrtNode* node) {
      return is_free(node) &&
             (abilities_.can_fuse_control_flow || api_.get<size_t>(api_->Node_GetNumSubgraphs, node) == 0);
    };
    if (!std::ranges::all_of(nodes, may_join)) return false;
    const onnx::Model model = reader_.model_of(nodes, outputs);
    return std::ranges::all_of(model.graph.outputs, &onnx::Declaration::has_type) &&
           onnx::check(model, onnx::Registry::standard()).problems.empty();
  } catch (const Error&) {
    return false;
  }

  /// ONNX Runtime offers a subgraph before the node that holds it, which is better taken whole.
  [[nodiscard]] bool is_taken_with_parent() const {
    return parent_ != nullptr && abilities_.can_fuse_control_flow &&
           !onnx::Registry::standard().versions("", operator_of(parent_)).empty();
  }

  /// ONNX Runtime copies the values of our nodes to and from our memory, and cannot copy an optional.
  [[nodiscard]] bool passes_only_tensors(const OrtNode* node) const {
    const auto is_tensor = [&](const OrtValueInfo* value) {
      return value == nullptr || reader_.read_declaration(value).has_type;
    };
    return std::ranges::all_of(reader_.values_read_by(node), is_tensor) &&
           std::ranges::all_of(reader_.outputs_of(node), is_tensor);
  }

  [[nodiscard]] Nodes branches() const {
    Nodes found;
    if (abilities_.can_fuse_control_flow || !abilities_.can_fuse_in_subgraphs) return found;
    std::ranges::copy_if(nodes_, std::back_inserter(found), [&](const OrtNode* node) {
      return is_free(node) && operator_of(node) == "If" && passes_only_tensors(node);
    });
    return found;
  }

  /// A node joins the first group that can have all it reads. That is a later one than its producers' if a
  /// node that is in no group lies between.
  [[nodiscard]] std::vector<Nodes> groups_by_node() const {
    struct Ready {
      /// The first group that can read the value, and the first that can read what others make of it.
      size_t for_us = 0;
      size_t after_others = 0;
    };
    std::unordered_map<std::string, Ready> ready;
    std::vector<Nodes> groups;
    for (const OrtNode* node : nodes_) {
      const bool is_ours = can_fuse({node}, reader_.outputs_of(node));
      size_t group = 0;
      for (const OrtValueInfo* value : reader_.values_read_by(node)) {
        const Ready& input = ready[reader_.name_of(value)];
        group = std::max(group, is_ours ? input.for_us : input.after_others);
      }
      for (const OrtValueInfo* value : reader_.outputs_of(node))
        ready[reader_.name_of(value)] = {group, is_ours ? group + 1 : group};
      if (!is_ours) continue;
      groups.resize(std::max(groups.size(), group + 1));
      groups[group].push_back(node);
    }
    return groups;
  }

  Api api_;
  Abilities abilities_;
  const OrtGraph* graph_;
  GraphReader reader_;
  Nodes nodes_;
  /// Null for the main graph.
  const OrtNode* parent_;
};

}  // namespace

Claims claims_in(const Api& api, const Abilities& abilities, const OrtGraph* graph) {
  return Partition(api, abilities, graph).claims();
}

}  // namespace pumice::ep
