// An ONNX model as plain data. Every name in it is untrusted text: `quote` it in messages.
#pragma once

#include <pumice/session.hpp>
#include <pumice/value.hpp>

#include <map>
#include <set>
#include <variant>

#include "support/stored_value.hpp"

namespace pumice {
class Archive;
}

namespace pumice::onnx {

/// The domain of ONNX Runtime's own operators. These operators gain inputs, attributes and types from release
/// to release, while their opset version stays 1.
inline constexpr const char* kContribDomain = "com.microsoft";

/// An initializer, or the value of an attribute.
struct StoredTensor {
  std::string name;
  /// The elements, which usually point into the model file's bytes and so may be unaligned. Absent if
  /// `unsupported_type` is set.
  std::optional<StoredValue> value;
  /// ONNX's spelling of a type that Pumice lacks, such as "tensor(complex64)"; otherwise empty.
  std::string unsupported_type;
};

/// What a graph says about one of its inputs or outputs.
struct Declaration {
  ValueInfo info;
  /// Whether `info.type` is meaningful. Subgraphs, and some exporters' outputs, leave the type out.
  bool has_type = false;
  /// ONNX's spelling of the declared type if Pumice lacks that type, and otherwise empty. Besides unsupported
  /// element types, this covers sparse tensors and sequences of sequences.
  std::string unsupported_type;
};

struct Graph;

/// The value of an attribute. std::monostate stands for the kinds of attribute that no operator here reads.
using AttributeValue =
    std::variant<std::monostate, int64_t, float, std::string, std::vector<int64_t>, std::vector<float>,
                 std::vector<std::string>, StoredTensor, std::shared_ptr<const Graph>>;

struct Attribute {
  std::string name;
  AttributeValue value;
  /// Inside a function's body, the name of the call's attribute that supplies this attribute's value. Empty
  /// once functions have been inlined.
  std::string reference{};
};

struct Node {
  /// The name may be empty and need not be unique. Use `label` to identify the node in a message.
  std::string name;
  /// Empty for ONNX's default domain, whether the file spells it "" or "ai.onnx".
  std::string domain;
  std::string op_type;
  /// For a call of a function, which overload of that name is called. Empty once functions have been inlined.
  std::string overload;
  /// The opset version of the node's domain, as imported by the model or by the function that the node came
  /// from. 0 if the domain is not imported.
  int64_t opset = 0;
  /// An empty name marks an optional input or output that is left out. The last input is never empty.
  std::vector<std::string> inputs;
  std::vector<std::string> outputs;
  std::vector<Attribute> attributes;
  /// The values that this node's subgraphs read from outside themselves.
  std::vector<std::string> captures;

  /// Null if the node has no such attribute.
  [[nodiscard]] const AttributeValue* attribute(std::string_view attribute_name) const;
  [[nodiscard]] std::vector<const Graph*> subgraphs() const;
};

struct Graph {
  /// Topologically sorted: each node comes after the nodes whose results it reads, and otherwise the file's
  /// order is kept.
  std::vector<Node> nodes;
  std::vector<StoredTensor> initializers;
  /// The inputs that have no default.
  std::vector<Declaration> inputs;
  /// The inputs that have a default value, given by an initializer of the same name. A run may override it.
  std::vector<Declaration> defaulted_inputs;
  std::vector<Declaration> outputs;
  /// The sorted names of the values that this graph reads from enclosing graphs. The main graph has none.
  std::vector<std::string> captures;
};

/// The bytes that a model was read from.
struct Source {
  Snapshot model;
  /// The contents of each external data file, keyed by the location that the model gives for it.
  std::map<std::string, Snapshot> external_data;
};

/// The options that were given to `pumice compile`. A session on the compiled file uses them as defaults for
/// the options that it is not given.
struct CompileOptions {
  Precision precision = Precision::model;
  std::vector<std::string> keep_fp32;
};

struct Model {
  /// The opset version of each domain that the model imports. Use `Node::opset` for a node, since a node from
  /// a function may have another version.
  std::map<std::string, int64_t> opsets;
  /// The main graph, with the model's own functions inlined.
  Graph graph;
  ModelMetadata metadata;
  Source source{};
  /// `compiled_with` and `archive` are set only if the model was read from a compiled file.
  std::optional<CompileOptions> compiled_with{};
  std::shared_ptr<const Archive> archive{};
};

/// The node's name, or for a node without a name, the name of its first output. The text is not yet quoted
/// for printing.
std::string label(const Node& node);

/// The nodes whose label is `wanted`, in the graph or any subgraph, and all the nodes in their subgraphs.
std::set<const Node*> nodes_labelled(const Graph& graph, std::string_view wanted);

/// An operator's name with its domain, such as "com.microsoft.FusedConv", or just "Conv" in the default
/// domain. The text is not yet quoted for printing.
std::string qualified_name(std::string_view domain, std::string_view op_type);

/// ONNX's spelling of a TensorProto.DataType number, such as "float" or "bfloat16".
std::string data_type_name(int64_t number);

}  // namespace pumice::onnx
