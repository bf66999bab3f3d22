#include "onnx/functions.hpp"

#include <algorithm>
#include <unordered_map>
#include <unordered_set>

#include "onnx/topology.hpp"
#include "support/fail.hpp"

namespace pumice::onnx {
namespace {

/// The opset of the Identity nodes that inlining inserts, if the model does not import the default domain.
constexpr int64_t kIdentityOpset = 21;

using SharedGraph = std::shared_ptr<const Graph>;

/// The names that a graph itself defines.
std::vector<std::string> names_in(const Graph& graph) {
  std::vector<std::string> names;
  for (const Declaration& input : graph.inputs) names.push_back(input.info.name);
  for (const StoredTensor& initializer : graph.initializers) names.push_back(initializer.name);
  for (const Node& node : graph.nodes) names.insert(names.end(), node.outputs.begin(), node.outputs.end());
  std::erase(names, "");
  return names;
}

/// Roughly how many bytes a copy of the attribute takes. A tensor's elements do not count, since copies share
/// them.
size_t bytes_of(const AttributeValue& value) {
  size_t bytes = sizeof(Attribute);
  if (const auto* one = std::get_if<std::string>(&value)) bytes += one->size();
  if (const auto* integers = std::get_if<std::vector<int64_t>>(&value)) bytes += integers->size() * 8;
  if (const auto* reals = std::get_if<std::vector<float>>(&value)) bytes += reals->size() * 4;
  if (const auto* strings = std::get_if<std::vector<std::string>>(&value)) {
    for (const std::string& one : *strings) bytes += sizeof(std::string) + one.size();
  }
  return bytes;
}

/// The context in which nodes are inlined: one call of a function, or the main graph.
struct Frame {
  /// `call` and `function` are both null for the main graph, whose values are not renamed.
  const Node* call = nullptr;
  const Function* function = nullptr;
  const Frame* caller = nullptr;
  /// Maps each value's name in the function to its name after inlining. An input that the call leaves out
  /// maps to the empty name.
  std::unordered_map<std::string, std::string> names{};

  [[nodiscard]] std::string renamed(const std::string& name) const {
    if (call == nullptr || name.empty()) return name;
    const auto found = names.find(name);
    if (found == names.end()) {
      fail<ModelError>("the function {} uses the value {}, which it does not define", quote(call->op_type),
                       quote(name));
    }
    return found->second;
  }
};

class Inliner {
 public:
  Inliner(const Model& model, const Functions& functions, Allowance& allowance)
      : functions_(functions), allowance_(allowance) {
    if (const auto imported = model.opsets.find(""); imported != model.opsets.end())
      identity_opset_ = imported->second;
    reserve_names(model.graph);
  }

  Graph expand(const Graph& source, Frame frame, int depth) {
    if (frame.call != nullptr) {
      for (const std::string& name : names_in(source)) frame.names[name] = fresh_name(*frame.call, name);
      allowance_.charge(Allowance::kBytesPerNode * (1 + source.initializers.size() + source.outputs.size()));
    }
    Graph graph{.initializers = source.initializers,
                .inputs = source.inputs,
                .defaulted_inputs = source.defaulted_inputs,
                .outputs = source.outputs};
    for (StoredTensor& initializer : graph.initializers) initializer.name = frame.renamed(initializer.name);
    for (auto* declarations : {&graph.inputs, &graph.defaulted_inputs, &graph.outputs}) {
      for (Declaration& declared : *declarations) declared.info.name = frame.renamed(declared.info.name);
    }
    for (const Node& node : source.nodes) append(node, frame, depth, graph.nodes);
    resolve_topology(graph);
    return graph;
  }

 private:
  void reserve_names(const Graph& graph) {
    for (std::string& name : names_in(graph)) taken_.insert(std::move(name));
    taken_.insert(graph.captures.begin(), graph.captures.end());
    for (const Node& node : graph.nodes) {
      for (const Graph* subgraph : node.subgraphs()) reserve_names(*subgraph);
    }
  }

  std::string fresh_name(const Node& call, const std::string& name) {
    std::string fresh = text("{}/{}", label(call), name);
    while (!taken_.insert(fresh).second) fresh = text("{}/{}#{}", label(call), name, ++clashes_);
    allowance_.charge(2 * fresh.size());
    return fresh;
  }

  void append(const Node& source, const Frame& frame, int depth, std::vector<Node>& nodes) {
    Node node{.name = source.name, .domain = source.domain, .op_type = source.op_type, .opset = source.opset};
    for (const std::string& name : source.inputs) node.inputs.push_back(frame.renamed(name));
    for (const std::string& name : source.outputs) node.outputs.push_back(frame.renamed(name));
    for (const Attribute& attribute : source.attributes) {
      if (auto value = resolve(attribute, frame, depth))
        node.attributes.push_back({attribute.name, std::move(*value)});
    }
    if (frame.call != nullptr) {
      if (!node.name.empty()) node.name = text("{}/{}", label(*frame.call), node.name);
      allowance_.charge(Allowance::kBytesPerNode + node.name.size() + join(node.inputs, "").size());
      for (const Attribute& attribute : node.attributes) allowance_.charge(bytes_of(attribute.value));
    }
    const auto called = functions_.find({source.domain, source.op_type, source.overload});
    if (called == functions_.end()) return nodes.push_back(std::move(node));
    append_call({&node, &called->second, &frame}, one_deeper(depth), nodes);
  }

  /// The value of an attribute after inlining. An attribute that refers to an attribute of the function takes
  /// the call's value, or else the function's default. Returns nothing if neither exists.
  std::optional<AttributeValue> resolve(const Attribute& attribute, const Frame& frame, int depth) {
    if (attribute.reference.empty()) return expanded(attribute.value, frame, depth);
    if (frame.call == nullptr) {
      fail<ModelError>("the attribute {} refers to another one, outside any function", quote(attribute.name));
    }
    if (const AttributeValue* given = frame.call->attribute(attribute.reference)) {
      if (const auto* graph = std::get_if<SharedGraph>(given)) charge_again(**graph, one_deeper(depth));
      return *given;
    }
    const auto fallback = std::ranges::find(frame.function->defaults, attribute.reference, &Attribute::name);
    if (fallback == frame.function->defaults.end()) return std::nullopt;
    return expanded(fallback->value, frame, depth);
  }

  AttributeValue expanded(const AttributeValue& value, const Frame& frame, int depth) {
    const auto* graph = std::get_if<SharedGraph>(&value);
    return graph != nullptr ? std::make_shared<const Graph>(expand(**graph, frame, one_deeper(depth)))
                            : value;
  }

  /// Charges the memory budget for a graph that is passed to a function as an attribute. The graph is shared
  /// and not copied, but every later pass over the model visits it once for each use.
  void charge_again(const Graph& graph, int depth) {
    for (const Node& node : graph.nodes) {
      allowance_.charge(Allowance::kBytesPerNode);
      for (const Graph* subgraph : node.subgraphs()) charge_again(*subgraph, one_deeper(depth));
    }
  }

  static void check_call(const Frame& frame) {
    const Node& call = *frame.call;
    const Graph& body = frame.function->body;
    for (const Frame* outer = frame.caller; outer != nullptr; outer = outer->caller) {
      if (outer->function == frame.function)
        fail<ModelError>("the function {} calls itself", quote(call.op_type));
    }
    if (call.inputs.size() > body.inputs.size() || call.outputs.size() > body.outputs.size()) {
      fail<ModelError>("node {} has {} inputs and {} outputs, but the function {} has only {} and {}",
                       quote(label(call)), call.inputs.size(), call.outputs.size(), quote(call.op_type),
                       body.inputs.size(), body.outputs.size());
    }
  }

  void append_call(Frame frame, int depth, std::vector<Node>& nodes) {
    check_call(frame);
    const Node& call = *frame.call;
    const Graph& body = frame.function->body;
    for (size_t position = 0; position < body.inputs.size(); ++position) {
      frame.names[body.inputs[position].info.name] =
          position < call.inputs.size() ? call.inputs[position] : "";
    }
    for (size_t position = 0; position < call.outputs.size(); ++position) {
      const std::string& wanted = call.outputs[position];
      if (wanted.empty()) continue;
      // If the function returns one of its inputs, or returns one value twice, that value already has a name.
      // An Identity node then gives it the name that the caller wants.
      const auto [known, is_new] = frame.names.emplace(body.outputs[position].info.name, wanted);
      if (is_new) continue;
      nodes.push_back(
          {.op_type = "Identity", .opset = identity_opset_, .inputs = {known->second}, .outputs = {wanted}});
    }
    for (const std::string& name : names_in(body)) {
      if (!frame.names.contains(name)) frame.names[name] = fresh_name(call, name);
    }
    for (const Node& node : body.nodes) append(node, frame, depth, nodes);
  }

  const Functions& functions_;
  /// Limits the size of the result. A chain of functions that each call the next twice takes only a few bytes
  /// in the file, but expands exponentially.
  Allowance& allowance_;
  int64_t identity_opset_ = kIdentityOpset;
  std::unordered_set<std::string> taken_;
  size_t clashes_ = 0;
};

}  // namespace

void inline_functions(Model& model, const Functions& functions, Allowance& allowance) {
  model.graph = Inliner(model, functions, allowance).expand(model.graph, {}, 0);
}

}  // namespace pumice::onnx
