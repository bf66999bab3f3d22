// Turns nodes of ONNX Runtime's graph into a model.
#pragma once

#include "api.hpp"
#include "onnx/model.hpp"

namespace pumice::ep {

using Nodes = std::vector<const OrtNode*>;
/// An optional one that is left out is null.
using ValueInfos = std::vector<const OrtValueInfo*>;

class GraphReader {
 public:
  enum class Weights : uint8_t {
    /// The models are then valid only while the graph is.
    borrowed,
    copied,
  };

  /// The graph must outlive this.
  GraphReader(Api api, const OrtGraph* graph, Weights weights);

  [[nodiscard]] Nodes nodes_of(const OrtGraph* graph) const;
  [[nodiscard]] ValueInfos outputs_of(const OrtGraph* graph) const;
  [[nodiscard]] ValueInfos inputs_of(const OrtNode* node) const;
  [[nodiscard]] ValueInfos outputs_of(const OrtNode* node) const;
  /// Its inputs, and what its subgraphs read.
  [[nodiscard]] ValueInfos values_read_by(const OrtNode* node) const;
  [[nodiscard]] std::string name_of(const OrtValueInfo* value) const;
  /// It has a type only if the value is a tensor that can cross.
  [[nodiscard]] onnx::Declaration read_declaration(const OrtValueInfo* value) const;

  /// What the nodes read from elsewhere becomes a weight if it is constant, and else an input. Only tensors
  /// are declared with a type. Throws Error for a node that ONNX Runtime cannot describe.
  [[nodiscard]] onnx::Model model_of(const Nodes& nodes, const ValueInfos& outputs) const;

 private:
  [[nodiscard]] onnx::Graph read_nodes(const Nodes& nodes, const ValueInfos& outputs) const;
  [[nodiscard]] onnx::Graph read_subgraph(const OrtGraph* graph) const;
  [[nodiscard]] onnx::Node read_node(const OrtNode* node) const;
  [[nodiscard]] onnx::AttributeValue read_attribute(const OrtOpAttr* attribute, OrtOpAttrType type) const;
  [[nodiscard]] onnx::StoredTensor read_weight(const OrtValueInfo* value) const;

  Api api_;
  Weights weights_;
  std::map<std::string, int64_t> opsets_;
};

}  // namespace pumice::ep
