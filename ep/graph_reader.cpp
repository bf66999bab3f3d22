#include "graph_reader.hpp"

#include <algorithm>
#include <ranges>

#include "onnx/topology.hpp"
#include "support/element_type.hpp"
#include "tensors.hpp"

namespace pumice::ep {
namespace {

std::string domain_named(const std::string& name) { return name == "ai.onnx" ? "" : name; }

template <class Element>
std::vector<Element> attribute_elements(const Api& api, const OrtOpAttr* attribute, OrtOpAttrType type) {
  size_t bytes = 0;
  // Given an empty buffer, the call fails, but reports the size that it needs.
  api->ReleaseStatus(api->ReadOpAttr(attribute, type, nullptr, 0, &bytes));
  std::vector<Element> elements(bytes / sizeof(Element));
  if (bytes > 0) api.check(api->ReadOpAttr(attribute, type, elements.data(), bytes, &bytes));
  return elements;
}

std::vector<std::string> split_at_nulls(const std::vector<char>& characters) {
  std::vector<std::string> strings;
  for (auto start = characters.begin(); start != characters.end();) {
    const auto end = std::find(start, characters.end(), '\0');
    strings.emplace_back(start, end);
    start = end == characters.end() ? end : end + 1;
  }
  return strings;
}

std::vector<Dimension> shape_of(const Api& api, const OrtTensorTypeAndShapeInfo* info) {
  const auto names = api.list<const char*>(api->GetDimensionsCount, api->GetSymbolicDimensions, info);
  std::vector<Dimension> shape;
  for (const int64_t size : sizes_of(api, info)) {
    const char* name = names[shape.size()];
    shape.push_back({size >= 0 ? std::optional(size) : std::nullopt, name != nullptr ? name : ""});
  }
  return shape;
}

}  // namespace

GraphReader::GraphReader(Api api, const OrtGraph* graph, Weights weights) : api_(api), weights_(weights) {
  std::vector<const char*> domains(api.get<size_t>(api->Graph_GetNumOperatorSets, graph));
  std::vector<int64_t> versions(domains.size());
  api.check(api->Graph_GetOperatorSets(graph, domains.data(), versions.data(), domains.size()));
  for (size_t i = 0; i < domains.size(); ++i) opsets_[domain_named(domains[i])] = versions[i];
}

Nodes GraphReader::nodes_of(const OrtGraph* graph) const {
  return api_.list<const OrtNode*>(api_->Graph_GetNumNodes, api_->Graph_GetNodes, graph);
}

ValueInfos GraphReader::outputs_of(const OrtGraph* graph) const {
  return api_.list<const OrtValueInfo*>(api_->Graph_GetNumOutputs, api_->Graph_GetOutputs, graph);
}

ValueInfos GraphReader::inputs_of(const OrtNode* node) const {
  return api_.list<const OrtValueInfo*>(api_->Node_GetNumInputs, api_->Node_GetInputs, node);
}

ValueInfos GraphReader::outputs_of(const OrtNode* node) const {
  return api_.list<const OrtValueInfo*>(api_->Node_GetNumOutputs, api_->Node_GetOutputs, node);
}

ValueInfos GraphReader::values_read_by(const OrtNode* node) const {
  ValueInfos values =
      api_.list<const OrtValueInfo*>(api_->Node_GetNumImplicitInputs, api_->Node_GetImplicitInputs, node);
  std::ranges::copy(inputs_of(node), std::back_inserter(values));
  std::erase(values, nullptr);
  return values;
}

std::string GraphReader::name_of(const OrtValueInfo* value) const {
  return value != nullptr ? api_.get<const char*>(api_->GetValueInfoName, value) : "";
}

onnx::Model GraphReader::model_of(const Nodes& nodes, const ValueInfos& outputs) const {
  onnx::Model model{.opsets = opsets_, .graph = read_nodes(nodes, outputs)};
  resolve_topology(model.graph);
  std::map<std::string, const OrtValueInfo*> values;
  for (const OrtValueInfo* output : outputs) values.emplace(name_of(output), output);
  for (const OrtNode* node : nodes) {
    for (const OrtValueInfo* value : values_read_by(node)) values.emplace(name_of(value), value);
  }
  for (const std::string& name : std::exchange(model.graph.captures, {})) {
    const OrtValueInfo* value = values.at(name);
    if (api_.get<bool>(api_->ValueInfo_IsConstantInitializer, value)) {
      model.graph.initializers.push_back(read_weight(value));
    } else {
      model.graph.inputs.push_back(read_declaration(value));
    }
  }
  return model;
}

onnx::Graph GraphReader::read_nodes(const Nodes& nodes, const ValueInfos& outputs) const {
  onnx::Graph graph;
  for (const OrtNode* node : nodes) graph.nodes.push_back(read_node(node));
  for (const OrtValueInfo* output : outputs) {
    if (output != nullptr) graph.outputs.push_back(read_declaration(output));
  }
  return graph;
}

onnx::Graph GraphReader::read_subgraph(const OrtGraph* graph) const {
  onnx::Graph read = read_nodes(nodes_of(graph), outputs_of(graph));
  const auto weights =
      api_.list<const OrtValueInfo*>(api_->Graph_GetNumInitializers, api_->Graph_GetInitializers, graph);
  for (const OrtValueInfo* weight : weights) read.initializers.push_back(read_weight(weight));
  for (const OrtValueInfo* input :
       api_.list<const OrtValueInfo*>(api_->Graph_GetNumInputs, api_->Graph_GetInputs, graph)) {
    if (std::ranges::count(weights, input) == 0) read.inputs.push_back(read_declaration(input));
  }
  resolve_topology(read);
  return read;
}

onnx::Node GraphReader::read_node(const OrtNode* node) const {
  onnx::Node read{.name = api_.get<const char*>(api_->Node_GetName, node),
                  .domain = domain_named(api_.get<const char*>(api_->Node_GetDomain, node)),
                  .op_type = api_.get<const char*>(api_->Node_GetOperatorType, node)};
  if (const auto imported = opsets_.find(read.domain); imported != opsets_.end())
    read.opset = imported->second;
  for (const OrtValueInfo* input : inputs_of(node)) read.inputs.push_back(name_of(input));
  for (const OrtValueInfo* output : outputs_of(node)) read.outputs.push_back(name_of(output));
  for (const OrtOpAttr* attribute :
       api_.list<const OrtOpAttr*>(api_->Node_GetNumAttributes, api_->Node_GetAttributes, node)) {
    const auto type = api_.get<OrtOpAttrType>(api_->OpAttr_GetType, attribute);
    if (type == ORT_OP_ATTR_GRAPH) continue;
    read.attributes.push_back(
        {api_.get<const char*>(api_->OpAttr_GetName, attribute), read_attribute(attribute, type)});
  }
  std::vector<const OrtGraph*> subgraphs(api_.get<size_t>(api_->Node_GetNumSubgraphs, node));
  std::vector<const char*> names(subgraphs.size());
  if (!subgraphs.empty())
    api_.check(api_->Node_GetSubgraphs(node, subgraphs.data(), subgraphs.size(), names.data()));
  for (size_t i = 0; i < subgraphs.size(); ++i)
    read.attributes.push_back({names[i], std::make_shared<const onnx::Graph>(read_subgraph(subgraphs[i]))});
  return read;
}

onnx::AttributeValue GraphReader::read_attribute(const OrtOpAttr* attribute, OrtOpAttrType type) const {
  switch (type) {
    case ORT_OP_ATTR_INT: return attribute_elements<int64_t>(api_, attribute, type).at(0);
    case ORT_OP_ATTR_INTS: return attribute_elements<int64_t>(api_, attribute, type);
    case ORT_OP_ATTR_FLOAT: return attribute_elements<float>(api_, attribute, type).at(0);
    case ORT_OP_ATTR_FLOATS: return attribute_elements<float>(api_, attribute, type);
    case ORT_OP_ATTR_STRINGS: return split_at_nulls(attribute_elements<char>(api_, attribute, type));
    case ORT_OP_ATTR_STRING: {
      const std::vector<char> characters = attribute_elements<char>(api_, attribute, type);
      return std::string(characters.begin(), characters.end());
    }
    case ORT_OP_ATTR_TENSOR: {
      const Owned<OrtValue> tensor(api_.get<OrtValue*>(api_->OpAttr_GetTensorAttributeAsOrtValue, attribute),
                                   api_->ReleaseValue);
      return onnx::StoredTensor{.value = deep_copy(view_of(api_, tensor.get()))};
    }
    default: return {};
  }
}

onnx::Declaration GraphReader::read_declaration(const OrtValueInfo* value) const {
  onnx::Declaration declared{{.name = name_of(value)}};
  const OrtTypeInfo* type = nullptr;
  api_->ReleaseStatus(api_->GetValueInfoTypeInfo(value, &type));  // It fails where nothing was inferred.
  if (type == nullptr || api_.get<ONNXType>(api_->GetOnnxTypeFromTypeInfo, type) != ONNX_TYPE_TENSOR)
    return declared;
  const auto* tensor = api_.get<const OrtTensorTypeAndShapeInfo*>(api_->CastTypeInfoToTensorInfo, type);
  const std::optional<ElementType> element = element_type_of(api_, tensor);
  if (!element) return declared;
  declared.has_type = true;
  declared.info.type = *element;
  if (api_->TensorTypeAndShape_HasShape(tensor)) declared.info.shape = shape_of(api_, tensor);
  return declared;
}

onnx::StoredTensor GraphReader::read_weight(const OrtValueInfo* value) const {
  const Value borrowed = view_of(api_, api_.get<const OrtValue*>(api_->ValueInfo_GetInitializerValue, value));
  return {name_of(value), weights_ == Weights::copied ? deep_copy(borrowed) : borrowed};
}

}  // namespace pumice::ep
