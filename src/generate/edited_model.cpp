#include "generate/edited_model.hpp"

#include <algorithm>

#include "generate/token_sampler.hpp"
#include "support/element_type.hpp"
#include "support/float_format.hpp"

namespace pumice::generate {
namespace {

onnx::Node standard_node(std::string op_type, std::vector<std::string> inputs, std::string output,
                         std::vector<onnx::Attribute> attributes = {}) {
  constexpr int64_t kOpset = 13;
  return {.op_type = std::move(op_type),
          .opset = kOpset,
          .inputs = std::move(inputs),
          .outputs = {std::move(output)},
          .attributes = std::move(attributes)};
}

/// Returns `name`.
std::string add_integer(onnx::Graph& graph, std::string name, int64_t value,
                        ElementType type = ElementType::int64, size_t rank = 0) {
  graph.initializers.push_back({name, integer_tensor(type, std::vector<int64_t>(rank, 1), {&value, 1})});
  return name;
}

void remove_input(onnx::Graph& graph, const std::string& name) {
  std::erase_if(graph.inputs, [&](const onnx::Declaration& input) { return input.info.name == name; });
}

/// A sliding-window cache is a buffer that the operator shifts. Without the attribute the layer has a cache
/// that grows like any other, and `local_window_size` gives the same results from it.
void make_window_caches_grow(onnx::Graph& graph, const DecoderInterface& names) {
  const auto is_growing = [&](const std::string& input) {
    const auto found = std::ranges::find(names.carried, input, &CarriedInput::input);
    return found != names.carried.end() && found->initial.size() == 0;
  };
  for (onnx::Node& node : graph.nodes) {
    if (node.op_type != "GroupQueryAttention" || std::ranges::none_of(node.inputs, is_growing)) continue;
    std::erase_if(node.attributes,
                  [](const onnx::Attribute& one) { return one.name == "sliding_window_cache"; });
  }
}

/// Does what the provider's kernel would: in a text of more than `row` tokens, GroupQueryAttention gets only
/// the rotary tables from that row on.
void choose_rotary_tables(onnx::Graph& graph, int64_t row) {
  constexpr size_t kCosinesInput = 7;
  std::set<std::string> tables;
  std::vector<onnx::Node> nodes{
      standard_node("Greater", {kMaskWidth, add_integer(graph, "rope.row", row, ElementType::int64, 1)},
                    "rope.is_long"),
      standard_node("Where", {"rope.is_long", "rope.row", add_integer(graph, "rope.0", 0)}, "rope.start")};
  add_integer(graph, "rope.end", INT64_MAX, ElementType::int64, 1);
  for (onnx::Node& node : graph.nodes) {
    if (node.op_type == "GroupQueryAttention" && node.inputs.size() >= kCosinesInput + 2) {
      for (std::string& table : std::span(node.inputs).subspan(kCosinesInput, 2)) {
        if (table.empty()) continue;
        const std::string chosen = "rope.chosen." + table;
        if (tables.insert(table).second)
          nodes.push_back(standard_node("Slice", {table, "rope.start", "rope.end"}, chosen));
        table = chosen;
      }
    }
    nodes.push_back(std::move(node));
  }
  graph.nodes = std::move(nodes);
}

void compute_mask(onnx::Graph& graph, const ValueInfo& mask) {
  remove_input(graph, mask.name);
  const Dimension rows = mask.shape && !mask.shape->empty() ? mask.shape->front() : Dimension();
  graph.inputs.push_back({{kMaskWidth, ElementType::int64, std::vector<Dimension>()}, true});
  graph.inputs.push_back({{kMaskPadding, ElementType::int64, std::vector<Dimension>{rows, {1}}}, true});
  graph.nodes.insert(
      graph.nodes.begin(),
      {standard_node("Range", {add_integer(graph, "mask.0", 0), kMaskWidth, add_integer(graph, "mask.1", 1)},
                     "mask.columns"),
       standard_node("GreaterOrEqual", {"mask.columns", kMaskPadding}, "mask.is_token"),
       standard_node("Cast", {"mask.is_token"}, mask.name, {{"to", static_cast<int64_t>(mask.type)}})});
}

void take_last_logits(onnx::Graph& graph, const ValueInfo& logits) {
  // Some exports have taken the last position already, and have no axis for positions.
  if (logits.shape && logits.shape->size() == 2) {
    graph.nodes.push_back(standard_node("Identity", {logits.name}, kSamplerLogits));
  } else {
    graph.nodes.push_back(standard_node("Gather", {logits.name, add_integer(graph, "sampler.position", -1)},
                                        kSamplerLogits, {{"axis", int64_t{1}}}));
  }
  graph.outputs.push_back({.info = {.name = kSamplerLogits}});
}

}  // namespace

onnx::Model model_for_generation(onnx::Model model, const DecoderInterface& names) {
  onnx::Graph& graph = model.graph;
  make_window_caches_grow(graph, names);
  if (names.long_rope_row) choose_rotary_tables(graph, *names.long_rope_row);
  if (names.mask) compute_mask(graph, *names.mask);
  if (const std::optional<ValueInfo>& keep = names.logits_to_keep) {
    remove_input(graph, keep->name);
    add_integer(graph, keep->name, 1, keep->type, keep->shape ? keep->shape->size() : 0);
  }
  std::erase_if(graph.outputs, [&](const onnx::Declaration& output) {
    return std::ranges::count(names.carried, output.info.name, &CarriedInput::output) == 0;
  });
  take_last_logits(graph, names.logits);
  return model;
}

Value integer_tensor(ElementType type, std::vector<int64_t> shape, std::span<const int64_t> elements) {
  std::vector<std::byte> bytes(byte_count(type, std::ssize(elements)));
  for (int64_t i = 0; i < std::ssize(elements); ++i) {
    const uint64_t bits = is_float(type) ? encode_float(type, static_cast<double>(elements[i]))
                                         : static_cast<uint64_t>(elements[i]);
    set_element_bits(type, bytes, i, bits);
  }
  return adopt_bytes(type, std::move(shape), std::move(bytes));
}

}  // namespace pumice::generate
