#include "onnx/waits.hpp"

#include <algorithm>
#include <array>
#include <unordered_map>

#include "support/element_type.hpp"

namespace pumice::onnx {
namespace {

/// How hard it is for the host to get a value's elements, from the easiest on.
enum class Reach : uint8_t {
  /// They follow from constants, shapes and a few integers.
  known,
  /// They follow from integers that are on the host if they are few.
  if_small,
  /// They are floats on the host, but whatever follows from them is computed on the device.
  given_floats,
  computed,
};

struct Reachable {
  Reach reach = Reach::known;
  ValueType type{};
};
using Reaches = std::unordered_map<std::string_view, Reachable>;

bool may_be_float(const ValueType& type) { return !type.element || is_float(*type.element); }

/// The inputs whose elements an operator's lowering asks for, by `NodeContext::read_back` or a function that
/// calls it.
std::vector<size_t> deciding_inputs(const Node& node) {
  static const std::map<std::string_view, std::vector<size_t>> inputs{
      {"AffineGrid", {1}},
      {"BlackmanWindow", {0}},
      {"CenterCropPad", {1}},
      {"Col2Im", {1, 2}},
      {"Compress", {1}},
      {"ConstantOfShape", {0}},
      {"CumProd", {1}},
      {"CumSum", {1}},
      {"DecoderMaskedMultiHeadAttention", {7}},
      {"DFT", {1, 2}},
      {"Dropout", {2}},
      {"Expand", {1}},
      {"ExpandDims", {1}},
      {"Unpack", {1}},
      {"GroupQueryAttention", {6}},
      {"HammingWindow", {0}},
      {"HannWindow", {0}},
      {"If", {0}},
      {"Loop", {0, 1}},
      {"MaxRoiPool", {1}},
      {"MaxUnpool", {2}},
      {"MelWeightMatrix", {0, 1}},
      {"MultiHeadAttention", {8}},
      {"NonMaxSuppression", {0, 1, 2}},
      {"NonZero", {0}},
      {"OneHot", {1}},
      {"Pad", {1, 3}},
      {"Range", {0, 1, 2}},
      {"Reshape", {1}},
      {"Resize", {2, 3}},
      {"STFT", {1, 3}},
      {"Slice", {1, 2, 3, 4}},
      {"Split", {1}},
      {"Squeeze", {1}},
      {"Tile", {1}},
      {"TopK", {1}},
      {"Unique", {0}},
      {"Unsqueeze", {1}},
      {"Upsample", {1}}};
  if (node.op_type.starts_with("Reduce") || (node.op_type == "Resize" && node.opset < 11)) return {1};
  if (node.op_type == "RoiAlign") {
    const auto* ratio = std::get_if<int64_t>(node.attribute("sampling_ratio"));
    return ratio != nullptr && *ratio > 0 ? std::vector<size_t>() : std::vector<size_t>{1};
  }
  const auto found = inputs.find(node.op_type);
  return found != inputs.end() ? found->second : std::vector<size_t>();
}

/// Whether the operator computes a size from the elements, where the others take the elements for sizes.
bool computes_its_size(const Node& node) {
  constexpr std::array kNames{"Compress", "MaxRoiPool", "NonMaxSuppression", "NonZero", "RoiAlign", "Unique"};
  return std::ranges::count(kNames, node.op_type) > 0;
}

bool is_recurrent(const Node& node) {
  constexpr std::array kNames{
      "Det", "DynamicQuantizeLSTM", "GatedDeltaNet", "GRU", "LSTM", "LinearAttention", "Loop", "RNN", "Scan"};
  return std::ranges::count(kNames, node.op_type) > 0;
}

Reach reach_of_input(const Declaration& input) {
  constexpr int64_t kFew = 16;
  if (!input.has_type || is_float(input.info.type)) return Reach::given_floats;
  if (!input.info.shape) return Reach::if_small;
  int64_t size = 1;
  for (const Dimension& axis : *input.info.shape)
    size = std::min(size * std::min(axis.size.value_or(kFew + 1), kFew + 1), kFew + 1);
  return size <= kFew ? Reach::known : Reach::if_small;
}

/// When a segment ends, its small results come to the host.
void end_segment(Reaches& values) {
  for (auto& [name, value] : values) {
    if (value.reach == Reach::computed)
      value.reach = may_be_float(value.type) ? Reach::given_floats : Reach::if_small;
  }
}

class WaitFinder {
 public:
  /// With `is_in_recurrence`, it finds what keeps a loop's body from being one step of a recurrence.
  WaitFinder(const Registry& registry, bool is_in_recurrence)
      : registry_(registry), is_in_recurrence_(is_in_recurrence) {}

  void walk(const Graph& graph, Reaches& values) {
    for (const StoredTensor& initializer : graph.initializers) {
      if (initializer.value)
        values[initializer.name] = {Reach::known, {initializer.value->type(), ValueKind::tensor}};
    }
    for (const Node& node : graph.nodes) visit(node, values);
  }

  std::vector<Wait> waits;

 private:
  void wait(const Node& node, WaitReason reason, Reaches& values) {
    waits.push_back({&node, reason});
    if (reason != WaitReason::computed_size_if_large) end_segment(values);
  }

  void visit(const Node& node, Reaches& values) {
    const Operator& entry = *registry_.find(node.domain, node.op_type, node.opset);
    std::vector<ValueType> types;
    for (const std::string& name : node.inputs) types.push_back(values[name].type);
    const std::vector<ValueType> output_types = match(entry.signature, node, types).output_types;
    const auto is_no_numbers = [](const ValueType& type) {
      return type.element == ElementType::string ||
             type.kind.value_or(ValueKind::tensor) != ValueKind::tensor;
    };
    const bool is_on_host = !entry.lower || std::ranges::any_of(types, is_no_numbers);

    Reach deciding = computes_its_size(node) ? Reach::if_small : Reach::known;
    for (const size_t position : deciding_inputs(node)) {
      const Reach reach = position < node.inputs.size() ? values[node.inputs[position]].reach : Reach::known;
      if (reach != Reach::given_floats || computes_its_size(node)) deciding = std::max(deciding, reach);
    }
    if (deciding != Reach::known && !deciding_inputs(node).empty())
      wait(node, deciding == Reach::if_small ? WaitReason::computed_size_if_large : WaitReason::computed_size,
           values);

    const auto is_computed = [](const auto& value) { return value.second.reach == Reach::computed; };
    if (is_in_recurrence_ && (is_on_host || is_recurrent(node)))
      return waits.push_back({&node, WaitReason::host_operator});
    if (node.op_type == "If") {
      for (const Graph* branch : node.subgraphs()) walk_subgraph(*branch, values, {});
    } else if (!node.subgraphs().empty()) {
      visit_loop(node, is_on_host, values);
    } else if (is_on_host && std::ranges::any_of(values, is_computed)) {
      wait(node, WaitReason::host_operator, values);
    }

    Reach reach =
        node.op_type.starts_with("Random") || !node.subgraphs().empty() ? Reach::computed : Reach::known;
    for (const std::string& name : node.inputs) reach = std::max(reach, values[name].reach);
    if (node.op_type == "Shape" || node.op_type == "Size") reach = Reach::known;
    for (size_t i = 0; i < node.outputs.size(); ++i) {
      if (node.outputs[i].empty()) continue;
      const bool is_float_data =
          reach == Reach::given_floats || (reach == Reach::if_small && may_be_float(output_types[i]));
      values[node.outputs[i]] = {is_float_data && !is_on_host ? Reach::computed : reach, output_types[i]};
    }
  }

  /// Returns the subgraph's values. `carried` is the reach of all its inputs but a Loop's counter and
  /// condition.
  Reaches walk_subgraph(const Graph& graph, Reaches& outer, std::optional<Reach> carried,
                        size_t known_inputs = 0) {
    Reaches values;
    for (const std::string& name : graph.captures) values[name] = outer[name];
    for (size_t i = 0; i < graph.inputs.size(); ++i) {
      const Declaration& input = graph.inputs[i];
      values[input.info.name] = {i < known_inputs ? Reach::known : carried.value_or(reach_of_input(input)),
                                 input.has_type ? ValueType{input.info.type, input.info.kind} : ValueType{}};
    }
    walk(graph, values);
    return values;
  }

  void visit_loop(const Node& node, bool is_on_host, Reaches& values) {
    const Graph& body = *node.subgraphs().front();
    const size_t known_inputs = node.op_type == "Loop" ? 2 : 0;
    WaitFinder trial(registry_, true);
    Reaches inner = trial.walk_subgraph(body, values, Reach::computed, known_inputs);
    const bool has_trip_count =
        known_inputs == 0 || (!node.inputs.empty() && !node.inputs.front().empty() && !body.outputs.empty() &&
                              inner[body.outputs.front().info.name].reach == Reach::known);
    if (!is_on_host && has_trip_count && trial.waits.empty() && !grows_by_concat(body)) return;
    wait(node, WaitReason::each_iteration, values);
    walk_subgraph(body, values, std::nullopt, known_inputs);
  }

  static bool grows_by_concat(const Graph& body) {
    const auto is_among = [](const std::vector<Declaration>& declarations, const std::string& name) {
      return std::ranges::any_of(declarations,
                                 [&](const Declaration& each) { return each.info.name == name; });
    };
    return std::ranges::any_of(body.nodes, [&](const Node& node) {
      return node.op_type == "Concat" && is_among(body.inputs, node.inputs.front()) &&
             is_among(body.outputs, node.outputs.front());
    });
  }

  const Registry& registry_;
  bool is_in_recurrence_;
};

}  // namespace

std::vector<Wait> find_waits(const Model& model, const Registry& registry) {
  Reaches values;
  for (const Declaration& input : model.graph.inputs)
    values[input.info.name] = {reach_of_input(input), {input.info.type, input.info.kind}};
  WaitFinder finder(registry, false);
  finder.walk(model.graph, values);
  return std::move(finder.waits);
}

}  // namespace pumice::onnx
