#include "generate/length_rules.hpp"

#include <algorithm>

#include "support/element_type.hpp"

namespace pumice::generate {
namespace {

using onnx::Node;
using NameSet = std::set<std::string>;

// The positions of GroupQueryAttention's inputs.
constexpr size_t kRowLengthsInput = 5;
constexpr size_t kPositionsInput = 9;

/// The nodes of the graph and of its subgraphs, each after those that it reads from.
void collect_nodes(const onnx::Graph& graph, std::vector<const Node*>& nodes) {
  for (const Node& node : graph.nodes) {
    for (const onnx::Graph* subgraph : node.subgraphs()) collect_nodes(*subgraph, nodes);
    nodes.push_back(&node);
  }
}

bool reads_any(const Node& node, const NameSet& names) {
  return std::ranges::any_of(node.inputs, [&](const std::string& input) { return names.contains(input); });
}

/// `source`, and the values that are computed from it through nodes for which `passes_on` holds.
NameSet derived_from(const std::vector<const Node*>& nodes, const std::string& source,
                     const std::function<bool(const Node&)>& passes_on) {
  NameSet derived{source};
  for (const Node* node : nodes) {
    if (reads_any(*node, derived) && passes_on(*node))
      derived.insert(node->outputs.begin(), node->outputs.end());
  }
  derived.erase("");
  return derived;
}

bool takes_row_lengths(const Node& node) {
  return node.op_type == "GroupQueryAttention" || node.op_type == "SparseAttention";
}

CachePadding cache_padding_of(const std::vector<const Node*>& nodes, const DecoderInterface& decoder) {
  if (!decoder.mask) return CachePadding::none;
  const auto reads_elements = [](const Node& node) {
    return node.op_type != "Shape" && node.op_type != "Size";
  };
  const auto is_before_attention = [&](const Node& node) {
    return reads_elements(node) && !takes_row_lengths(node);
  };
  const NameSet from_mask = derived_from(nodes, decoder.mask->name, is_before_attention);
  const NameSet from_unsummed_mask = derived_from(nodes, decoder.mask->name, [&](const Node& node) {
    return is_before_attention(node) && node.op_type != "ReduceSum";
  });

  bool has_attention = false;
  bool has_lengths = false;
  bool has_bias = false;
  bool counts_own_positions = false;
  for (const Node* node : nodes) {
    if (!takes_row_lengths(*node)) continue;
    if (node->op_type != "GroupQueryAttention" || node->inputs.size() <= kRowLengthsInput)
      return CachePadding::none;
    has_attention = true;
    has_lengths |= from_mask.contains(node->inputs[kRowLengthsInput]);
    has_bias |= reads_any(*node, from_unsummed_mask);
    const auto* rotates = std::get_if<int64_t>(node->attribute("do_rotary"));
    counts_own_positions |= rotates != nullptr && *rotates != 0 &&
                            (node->inputs.size() <= kPositionsInput || node->inputs[kPositionsInput].empty());
  }
  // The mask of a batch is always padded on the left, so with right padding only its sum may matter.
  if (has_lengths) return has_bias ? CachePadding::none : CachePadding::right;
  const bool hides_padding = has_attention ? has_bias : from_mask.size() > 1;
  return hides_padding && decoder.position_ids && !counts_own_positions ? CachePadding::left
                                                                        : CachePadding::none;
}

const Node* producer_of(const onnx::Graph& graph, const std::string& name) {
  const auto found = std::ranges::find_if(
      graph.nodes, [&](const Node& node) { return std::ranges::count(node.outputs, name) > 0; });
  return found == graph.nodes.end() ? nullptr : &*found;
}

std::optional<int64_t> constant_integer(const onnx::Graph& graph, const std::string& name) {
  const onnx::StoredTensor* stored = nullptr;
  if (const Node* node = producer_of(graph, name)) {
    if (node->op_type == "Constant") stored = std::get_if<onnx::StoredTensor>(node->attribute("value"));
  } else if (const auto found = std::ranges::find(graph.initializers, name, &onnx::StoredTensor::name);
             found != graph.initializers.end()) {
    stored = &*found;
  }
  if (stored == nullptr || !stored->value || !is_integer(stored->value->type())) return std::nullopt;
  const Value value = stored->value->read();
  return value.size() == 1 ? std::optional(element_as_int(value, 0)) : std::nullopt;
}

/// onnxruntime-genai's builder writes If(Greater(Gather(Shape(mask), 1), limit)).
std::optional<int64_t> rope_switch_of(const onnx::Graph& graph, const std::vector<const Node*>& nodes,
                                      const std::string& mask) {
  const NameSet sizes = derived_from(
      nodes, mask, [](const Node& node) { return node.op_type == "Shape" || node.op_type == "Gather"; });
  for (const Node& node : graph.nodes) {
    const Node* condition = node.op_type == "If" ? producer_of(graph, node.inputs.front()) : nullptr;
    if (condition != nullptr && condition->op_type == "Greater" && sizes.contains(condition->inputs.front()))
      return constant_integer(graph, condition->inputs.back());
  }
  return std::nullopt;
}

}  // namespace

LengthRules length_rules_of(const onnx::Graph& graph, const DecoderInterface& decoder) {
  std::vector<const Node*> nodes;
  collect_nodes(graph, nodes);
  return {cache_padding_of(nodes, decoder),
          decoder.mask ? rope_switch_of(graph, nodes, decoder.mask->name) : std::nullopt};
}

}  // namespace pumice::generate
