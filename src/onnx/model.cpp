#include "onnx/model.hpp"

#include <algorithm>
#include <array>

#include "support/format.hpp"

namespace pumice::onnx {

const AttributeValue* Node::attribute(std::string_view attribute_name) const {
  for (const Attribute& candidate : attributes) {
    if (candidate.name == attribute_name) return &candidate.value;
  }
  return nullptr;
}

std::vector<const Graph*> Node::subgraphs() const {
  std::vector<const Graph*> graphs;
  for (const Attribute& candidate : attributes) {
    if (const auto* graph = std::get_if<std::shared_ptr<const Graph>>(&candidate.value))
      graphs.push_back(graph->get());
  }
  return graphs;
}

std::string label(const Node& node) {
  return node.name.empty() && !node.outputs.empty() ? node.outputs.front() : node.name;
}

std::set<const Node*> nodes_labelled(const Graph& graph, std::string_view wanted) {
  std::set<const Node*> nodes;
  const std::function<void(const Graph&, bool)> visit = [&](const Graph& current, bool is_inside_one) {
    for (const Node& node : current.nodes) {
      const bool is_taken = is_inside_one || label(node) == wanted;
      if (is_taken) nodes.insert(&node);
      for (const Graph* subgraph : node.subgraphs()) visit(*subgraph, is_taken);
    }
  };
  visit(graph, false);
  return nodes;
}

std::string qualified_name(std::string_view domain, std::string_view op_type) {
  return domain.empty() ? std::string(op_type) : text("{}.{}", domain, op_type);
}

std::string data_type_name(int64_t number) {
  static constexpr std::array kNames{
      "undefined",      "float",      "uint8",          "int8",       "uint16",    "int16",
      "int32",          "int64",      "string",         "bool",       "float16",   "double",
      "uint32",         "uint64",     "complex64",      "complex128", "bfloat16",  "float8e4m3fn",
      "float8e4m3fnuz", "float8e5m2", "float8e5m2fnuz", "uint4",      "int4",      "float4e2m1",
      "float8e8m0",     "uint2",      "int2",           "float6e2m3", "float6e3m2"};
  return number >= 0 && number < std::ssize(kNames) ? kNames.at(number) : text("type number {}", number);
}

}  // namespace pumice::onnx
