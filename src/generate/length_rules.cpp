#include "generate/length_rules.hpp"

#include <algorithm>
#include <array>

#include "support/element_type.hpp"

namespace pumice::generate {
namespace {

using onnx::Node;
using NameSet = std::set<std::string>;

// The positions of GroupQueryAttention's inputs.
constexpr size_t kRowLengthsInput = 5;
constexpr size_t kTotalLengthInput = 6;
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

bool reads_elements(const Node& node) { return node.op_type != "Shape" && node.op_type != "Size"; }

bool keeps_numbers(const Node& node) {
  constexpr std::array kViews{"Cast", "Identity", "Reshape", "Squeeze", "Unsqueeze"};
  return std::ranges::count(kViews, node.op_type) > 0;
}

bool takes_row_lengths(const Node& node) {
  return node.op_type == "GroupQueryAttention" || node.op_type == "SparseAttention";
}

bool grows(const CarriedInput& carried) { return carried.initial.size() == 0; }

/// A cache of a fixed size begins with its keys, so it has no room for padding on their left. Beside caches
/// that grow, a value of a fixed size counts as a recurrence's state, unless the model is told where to
/// write.
bool may_have_fixed_caches(const DecoderInterface& decoder) {
  return decoder.cache_position ? !std::ranges::all_of(decoder.carried, grows)
                                : std::ranges::none_of(decoder.carried, grows);
}

CachePadding cache_padding_of(const std::vector<const Node*>& nodes, const DecoderInterface& decoder) {
  if (!decoder.mask) return CachePadding::none;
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
  if (may_have_fixed_caches(decoder)) return CachePadding::none;
  const bool hides_padding = has_attention ? has_bias : from_mask.size() > 1;
  return hides_padding && decoder.position_ids && !counts_own_positions ? CachePadding::left
                                                                        : CachePadding::none;
}

/// Whether attention depends on how long the cache is with its padding, as when positions count from there.
/// GroupQueryAttention's own total length is meant to, and so is the switch of LongRoPE.
bool counts_with_padding(const onnx::Graph& graph, const std::vector<const Node*>& nodes,
                         const DecoderInterface& decoder, const Node* rope_condition) {
  NameSet padded{decoder.mask.value().name};
  for (const CarriedInput& each : decoder.carried) {
    if (grows(each)) padded.insert(each.input);
  }
  NameSet shapes;
  NameSet counts;
  if (decoder.cache_position) counts.insert(decoder.cache_position->name);
  for (const Node* node : nodes) {
    if (takes_row_lengths(*node)) {
      for (size_t i = 0; i < node->inputs.size(); ++i) {
        if (i != kTotalLengthInput && counts.contains(node->inputs[i])) return true;
      }
      continue;
    }
    const bool measures = !reads_elements(*node) && reads_any(*node, padded);
    const bool takes_batch_size = node->op_type == "Gather" && reads_any(*node, shapes) &&
                                  constant_integer(graph, node->inputs.back()) == 0;
    if (measures && node->attribute("start") == nullptr) shapes.insert(node->outputs.front());
    if (measures || (reads_any(*node, counts) && !takes_batch_size && node != rope_condition))
      counts.insert(node->outputs.begin(), node->outputs.end());
    counts.erase("");
  }
  return false;
}

/// The nodes that find the largest position of a run, which is that of all its rows together.
std::vector<const Node*> largest_positions(const std::vector<const Node*>& nodes,
                                           const DecoderInterface& decoder) {
  if (!decoder.position_ids) return {};
  const NameSet positions = derived_from(nodes, decoder.position_ids->name, keeps_numbers);
  std::vector<const Node*> found = nodes;
  std::erase_if(
      found, [&](const Node* node) { return node->op_type != "ReduceMax" || !reads_any(*node, positions); });
  return found;
}

struct RopeSwitch {
  const Node* condition;
  int64_t length;
};

/// onnxruntime-genai's builder writes If(Greater(Gather(Shape(mask), 1), limit)).
std::optional<RopeSwitch> switch_by_mask(const onnx::Graph& graph, const std::vector<const Node*>& nodes,
                                         const std::string& mask) {
  const NameSet sizes = derived_from(
      nodes, mask, [](const Node& node) { return node.op_type == "Shape" || node.op_type == "Gather"; });
  for (const Node& node : graph.nodes) {
    const Node* condition = node.op_type == "If" ? producer_of(graph, node.inputs.front()) : nullptr;
    if (condition == nullptr || condition->op_type != "Greater" || !sizes.contains(condition->inputs.front()))
      continue;
    if (const std::optional<int64_t> limit = constant_integer(graph, condition->inputs.back()))
      return RopeSwitch{condition, *limit};
  }
  return std::nullopt;
}

/// For a provider without If, the builder writes GreaterOrEqual(ReduceMax(position_ids), limit). transformers
/// has Greater(ReduceMax(position_ids) + 1, limit). `largest` is the ReduceMax.
std::optional<RopeSwitch> switch_by_position(const onnx::Graph& graph, const std::vector<const Node*>& nodes,
                                             const Node& largest) {
  const auto adds_one = [&](const Node& node) {
    return node.op_type == "Add" && constant_integer(graph, node.inputs.back()) == 1;
  };
  // For each value, by how much it is less than the length of the text.
  std::map<std::string, int64_t> shortfalls{{largest.outputs.front(), 1}};
  for (const Node* node : nodes) {
    const auto found = node->inputs.empty() ? shortfalls.end() : shortfalls.find(node->inputs.front());
    if (found == shortfalls.end()) continue;
    if (keeps_numbers(*node) || adds_one(*node)) {
      shortfalls.emplace(node->outputs.front(), found->second - (adds_one(*node) ? 1 : 0));
    } else if (node->op_type == "Greater" || node->op_type == "GreaterOrEqual") {
      const int64_t limit = constant_integer(graph, node->inputs.back()).value_or(0);
      if (limit > 0 && limit <= INT32_MAX)
        return RopeSwitch{node, limit + found->second - (node->op_type == "Greater" ? 0 : 1)};
    }
  }
  return std::nullopt;
}

}  // namespace

LengthRules length_rules_of(const onnx::Graph& graph, const DecoderInterface& decoder) {
  std::vector<const Node*> nodes;
  collect_nodes(graph, nodes);
  LengthRules rules{cache_padding_of(nodes, decoder), decoder.long_rope_row};
  std::optional<RopeSwitch> rope =
      decoder.mask ? switch_by_mask(graph, nodes, decoder.mask->name) : std::nullopt;
  for (const Node* largest : largest_positions(nodes, decoder)) {
    if (const std::optional<RopeSwitch> found = switch_by_position(graph, nodes, *largest)) {
      rope = found;
    } else {
      rules.padding = CachePadding::none;  // A long row would change the others, as with dynamic NTK scaling.
    }
  }
  if (rope) rules.rope_switch = rope->length;
  if (rules.padding == CachePadding::right &&
      counts_with_padding(graph, nodes, decoder, rope ? rope->condition : nullptr))
    rules.padding = CachePadding::none;
  return rules;
}

}  // namespace pumice::generate
