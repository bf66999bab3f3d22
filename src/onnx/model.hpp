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

/// ONNX Runtime's own operators. They gain inputs, attributes and types from release to release, while their
/// opset stays 1.
inline constexpr const char* kContribDomain = "com.microsoft";

/// An initializer, or the value of an attribute.
struct StoredTensor {
  std::string name;
  /// Usually refers to the bytes of the file, so it may be unaligned. Absent if `unsupported_type` is set.
  std::optional<StoredValue> value;
  /// ONNX's spelling of a type that Pumice lacks, such as "tensor(complex64)"; otherwise empty.
  std::string unsupported_type;
};

/// What a graph says about one of its inputs or outputs.
struct Declaration {
  ValueInfo info;
  /// Whether `info.type` is meaningful. Subgraphs, and some exporters' outputs, leave the type out.
  bool has_type = false;
  /// As in StoredTensor; also for sparse tensors, and sequences of sequences.
  std::string unsupported_type;
};

struct Graph;

/// std::monostate stands for the kinds that no operator of Pumice's reads.
using AttributeValue =
    std::variant<std::monostate, int64_t, float, std::string, std::vector<int64_t>, std::vector<float>,
                 std::vector<std::string>, StoredTensor, std::shared_ptr<const Graph>>;

struct Attribute {
  std::string name;
  AttributeValue value;
  /// Only until functions are inlined: the attribute of the call that gives the value.
  std::string reference{};
};

struct Node {
  /// May be empty, and need not be unique; `label` gives something to show.
  std::string name;
  /// Empty for ONNX's default domain, however the file spells it.
  std::string domain;
  std::string op_type;
  /// Only until functions are inlined: which of the functions of that name it calls.
  std::string overload;
  /// The version of the domain, as the model or the function that held the node imports it; else 0.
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
  /// Each comes after the nodes whose results it reads, and otherwise in the file's order.
  std::vector<Node> nodes;
  std::vector<StoredTensor> initializers;
  /// The inputs that have no default.
  std::vector<Declaration> inputs;
  /// Inputs that an initializer of the same name gives a default, which a run may replace.
  std::vector<Declaration> defaulted_inputs;
  std::vector<Declaration> outputs;
  /// The values that it reads from the graphs around it, sorted. The main graph has none.
  std::vector<std::string> captures;
};

/// The bytes that a model was read from.
struct Source {
  Snapshot model;
  /// By the location that the model gives.
  std::map<std::string, Snapshot> external_data;
};

/// What `pumice compile` was told. It stands in for what a session is not told.
struct CompileOptions {
  Precision precision = Precision::model;
  std::vector<std::string> keep_fp32;
};

struct Model {
  /// The opset version of each imported domain; each node has its own.
  std::map<std::string, int64_t> opsets;
  /// With the model's own functions inlined.
  Graph graph;
  ModelMetadata metadata;
  Source source{};
  /// These two are set if it comes from a compiled file.
  std::optional<CompileOptions> compiled_with{};
  std::shared_ptr<const Archive> archive{};
};

/// The node's name, or for a node without one, the name of its first output. Not quoted.
std::string label(const Node& node);

/// The nodes with this label at any depth, and all those inside them.
std::set<const Node*> nodes_labelled(const Graph& graph, std::string_view wanted);

/// "Conv" in the default domain, else such as "com.microsoft.FusedConv". Not quoted.
std::string qualified_name(std::string_view domain, std::string_view op_type);

/// ONNX's spelling of a TensorProto.DataType number, such as "float" or "bfloat16".
std::string data_type_name(int64_t number);

}  // namespace pumice::onnx
