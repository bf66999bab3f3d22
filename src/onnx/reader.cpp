// The field numbers are those of onnx.proto.
#include "onnx/reader.hpp"

#include <algorithm>
#include <array>
#include <unordered_set>
#include <utility>

#include "onnx/external_data.hpp"
#include "onnx/tensor_proto.hpp"
#include "onnx/topology.hpp"
#include "onnx/wire.hpp"
#include "support/element_type.hpp"
#include "support/fail.hpp"

namespace pumice::onnx {
namespace {

using wire::Bytes;
using wire::Field;
using wire::Fields;

/// Bounds the recursion of the reader, and of everything that later walks subgraphs.
constexpr int kDeepestNesting = 64;

int one_deeper(int depth) {
  if (depth >= kDeepestNesting) fail<ModelError>("it nests graphs or types over {} deep", kDeepestNesting);
  return depth + 1;
}

std::string parse_domain(const Field& field) {
  const std::string domain = field.string();
  return domain == "ai.onnx" ? "" : domain;
}

Dimension parse_dimension(Bytes message) {
  enum : uint8_t { kValue = 1, kParam = 2 };
  Dimension dimension;
  for (const Field& field : Fields(message)) {
    // Some exporters write -1 for a dynamic size.
    if (field.number() == kValue && field.integer() >= 0) dimension.size = field.integer();
    if (field.number() == kParam) dimension.name = field.string();
  }
  return dimension;
}

std::vector<Dimension> parse_shape(Bytes message) {
  enum : uint8_t { kDim = 1 };
  std::vector<Dimension> shape;
  for (const Field& field : Fields(message)) {
    if (field.number() == kDim) shape.push_back(parse_dimension(field.bytes()));
  }
  return shape;
}

enum TypeField : uint8_t {
  kTensorType = 1,
  kSequenceType = 4,
  kMapType = 5,
  kSparseType = 8,
  kOptionalType = 9
};

/// Spells a TypeProto as ONNX does, such as "seq(map(int64,tensor(float)))".
std::string spell_type(Bytes message, int depth) {
  for (const Field& kind : Fields(message)) {
    std::string_view name;
    switch (kind.number()) {
      case kTensorType: name = "tensor"; break;
      case kSequenceType: name = "seq"; break;
      case kMapType: name = "map"; break;
      case kSparseType: name = "sparse_tensor"; break;
      case kOptionalType: name = "optional"; break;
      default: continue;
    }
    const bool wraps_type = kind.number() == kSequenceType || kind.number() == kOptionalType;
    std::vector<std::string> parts;
    for (const Field& part : Fields(kind.bytes())) {
      if (part.number() == 1 && !wraps_type) {
        parts.push_back(data_type_name(part.integer()));
      } else if (wraps_type || kind.number() == kMapType) {
        parts.push_back(spell_type(part.bytes(), one_deeper(depth)));
      }
    }
    return text("{}({})", name, join(parts, ","));
  }
  return {};
}

/// Returns false if the elements are of a type that Pumice lacks.
bool parse_tensor_type(Bytes message, Declaration& declared) {
  enum : uint8_t { kElemType = 1, kShape = 2 };
  int64_t data_type = 0;
  for (const Field& field : Fields(message)) {
    if (field.number() == kElemType) data_type = field.integer();
    if (field.number() == kShape) declared.info.shape = parse_shape(field.bytes());
  }
  const std::optional<ElementType> type = element_type_from_onnx(data_type);
  declared.has_type = type.has_value();
  if (type) declared.info.type = *type;
  return type || data_type == 0;
}

void parse_type(Bytes message, Declaration& declared) {
  for (const Field& field : Fields(message)) {
    if (field.number() == kTensorType && parse_tensor_type(field.bytes(), declared)) return;
  }
  declared.unsupported_type = spell_type(message, 0);
}

Declaration parse_declaration(Bytes message) {
  enum : uint8_t { kName = 1, kType = 2 };
  Declaration declared;
  for (const Field& field : Fields(message)) {
    if (field.number() == kName) declared.info.name = field.string();
    if (field.number() == kType) parse_type(field.bytes(), declared);
  }
  return declared;
}

std::pair<std::string, int64_t> parse_opset(Bytes message) {
  enum : uint8_t { kDomain = 1, kVersion = 2 };
  std::pair<std::string, int64_t> opset;
  for (const Field& field : Fields(message)) {
    if (field.number() == kDomain) opset.first = parse_domain(field);
    if (field.number() == kVersion) opset.second = field.integer();
  }
  return opset;
}

LocalFunction parse_function(Bytes message) {
  enum : uint8_t { kName = 1, kDomain = 10 };
  LocalFunction function;
  for (const Field& field : Fields(message)) {
    if (field.number() == kName) function.name = field.string();
    if (field.number() == kDomain) function.domain = parse_domain(field);
  }
  return function;
}

/// The value of an attribute that gives only its AttributeType: writers may leave out a zero or an empty
/// list.
AttributeValue empty_attribute(int64_t type) {
  enum : uint8_t { kFloat = 1, kInt = 2, kString = 3, kFloats = 6, kInts = 7, kStrings = 8 };
  switch (type) {
    case kFloat: return 0.0F;
    case kInt: return int64_t{0};
    case kString: return std::string();
    case kFloats: return std::vector<float>();
    case kInts: return std::vector<int64_t>();
    case kStrings: return std::vector<std::string>();
    default: return {};
  }
}

template <class Element>
std::vector<Element>& as_list(AttributeValue& value) {
  auto* list = std::get_if<std::vector<Element>>(&value);
  return list != nullptr ? *list : value.emplace<std::vector<Element>>();
}

void drop_trailing_empty(std::vector<std::string>& names) {
  while (!names.empty() && names.back().empty()) names.pop_back();
}

void separate_defaulted_inputs(Graph& graph) {
  std::unordered_set<std::string_view> initialized;
  for (const StoredTensor& initializer : graph.initializers) initialized.insert(initializer.name);
  for (Declaration& input : std::exchange(graph.inputs, {})) {
    (initialized.contains(input.info.name) ? graph.defaulted_inputs : graph.inputs)
        .push_back(std::move(input));
  }
}

/// Parses the messages that can hold tensors.
class Parser {
 public:
  Parser(std::shared_ptr<const void> owner, ExternalData external_data)
      : owner_(std::move(owner)), external_data_(std::move(external_data)) {}

  Model parse_model(Bytes message);

 private:
  Graph parse_graph(Bytes message, int depth);
  Node parse_node(Bytes message, int depth);
  Attribute parse_attribute(Bytes message, int depth);
  StoredTensor parse_sparse_tensor(Bytes message);

  std::shared_ptr<const void> owner_;
  ExternalData external_data_;
};

StoredTensor Parser::parse_sparse_tensor(Bytes message) {
  enum : uint8_t { kValues = 1 };
  StoredTensor sparse{.unsupported_type = "sparse_tensor"};
  for (const Field& field : Fields(message)) {
    if (field.number() == kValues) sparse.name = parse_tensor(field.bytes(), owner_, external_data_).name;
  }
  return sparse;
}

Attribute Parser::parse_attribute(Bytes message, int depth) {
  enum : uint8_t {
    kName = 1,
    kFloat,
    kInt,
    kString,
    kTensor,
    kGraph,
    kFloats,
    kInts,
    kStrings,
    kType = 20,
    kSparse = 22
  };
  Attribute attribute;
  AttributeValue& value = attribute.value;
  int64_t type = 0;
  for (const Field& field : Fields(message)) {
    switch (field.number()) {
      case kName: attribute.name = field.string(); break;
      case kFloat: value = field.real(); break;
      case kInt: value = field.integer(); break;
      case kString: value = field.string(); break;
      case kTensor: value = parse_tensor(field.bytes(), owner_, external_data_); break;
      case kGraph:
        value = std::make_shared<const Graph>(parse_graph(field.bytes(), one_deeper(depth)));
        break;
      case kFloats: field.append_to(as_list<float>(value)); break;
      case kInts: field.append_to(as_list<int64_t>(value)); break;
      case kStrings: as_list<std::string>(value).push_back(field.string()); break;
      case kType: type = field.integer(); break;
      case kSparse: value = parse_sparse_tensor(field.bytes()); break;
      default: break;
    }
  }
  if (std::holds_alternative<std::monostate>(value)) value = empty_attribute(type);
  return attribute;
}

Node Parser::parse_node(Bytes message, int depth) {
  enum : uint8_t { kInput = 1, kOutput = 2, kName = 3, kOpType = 4, kAttribute = 5, kDomain = 7 };
  Node node;
  for (const Field& field : Fields(message)) {
    switch (field.number()) {
      case kInput: node.inputs.push_back(field.string()); break;
      case kOutput: node.outputs.push_back(field.string()); break;
      case kName: node.name = field.string(); break;
      case kOpType: node.op_type = field.string(); break;
      case kAttribute: node.attributes.push_back(parse_attribute(field.bytes(), depth)); break;
      case kDomain: node.domain = parse_domain(field); break;
      default: break;
    }
  }
  drop_trailing_empty(node.inputs);
  for (const Attribute& attribute : node.attributes) {
    if (const auto* subgraph = std::get_if<std::shared_ptr<const Graph>>(&attribute.value)) {
      node.captures.insert(node.captures.end(), (*subgraph)->captures.begin(), (*subgraph)->captures.end());
    }
  }
  return node;
}

Graph Parser::parse_graph(Bytes message, int depth) {
  enum : uint8_t {
    kNode = 1,
    kName = 2,
    kInitializer = 5,
    kInput = 11,
    kOutput = 12,
    kSparseInitializer = 15
  };
  Graph graph;
  for (const Field& field : Fields(message)) {
    switch (field.number()) {
      case kNode: graph.nodes.push_back(parse_node(field.bytes(), depth)); break;
      case kName: graph.name = field.string(); break;
      case kInitializer:
        graph.initializers.push_back(parse_tensor(field.bytes(), owner_, external_data_));
        break;
      case kInput: graph.inputs.push_back(parse_declaration(field.bytes())); break;
      case kOutput: graph.outputs.push_back(parse_declaration(field.bytes())); break;
      case kSparseInitializer: graph.initializers.push_back(parse_sparse_tensor(field.bytes())); break;
      default: break;
    }
  }
  separate_defaulted_inputs(graph);
  resolve_topology(graph);
  return graph;
}

Model Parser::parse_model(Bytes message) {
  enum : uint8_t {
    kIrVersion = 1,
    kProducerName,
    kProducerVersion,
    kDomain,
    kModelVersion,
    kDocString,
    kGraph,
    kOpsetImport,
    kMetadata = 14,
    kFunction = 25,
  };
  Model model;
  for (const Field& field : Fields(message)) {
    switch (field.number()) {
      case kIrVersion: model.ir_version = field.integer(); break;
      case kProducerName: model.producer_name = field.string(); break;
      case kProducerVersion: model.producer_version = field.string(); break;
      case kDomain: model.domain = field.string(); break;
      case kModelVersion: model.model_version = field.integer(); break;
      case kDocString: model.description = field.string(); break;
      case kGraph: model.graph = parse_graph(field.bytes(), 0); break;
      case kOpsetImport: {
        const auto [domain, version] = parse_opset(field.bytes());
        model.opsets[domain] = std::max(model.opsets[domain], version);
        break;
      }
      case kMetadata: model.metadata.insert(parse_entry(field.bytes())); break;
      case kFunction: model.functions.push_back(parse_function(field.bytes())); break;
      default: break;
    }
  }
  return model;
}

/// Refuses the files that people mistake for a model. Each starts as no model can.
void refuse_other_formats(Bytes bytes) {
  struct Format {
    size_t offset;
    std::string_view magic;
    std::string_view diagnosis;
  };
  static constexpr std::array kFormats{
      Format{0, "version https://git-lfs", "a Git LFS pointer; run `git lfs pull` to get the model itself"},
      Format{0, "<", "an HTML or XML page; download the raw file, not the page that shows it"},
      Format{0, "{", "JSON text, perhaps a server's error message; download the .onnx file"},
      Format{0, "PK\x03\x04", "a zip archive or a PyTorch checkpoint; unpack it, or export it to ONNX"},
      Format{0, "\x1f\x8b", "a gzip archive; unpack it first"},
      Format{0, "GGUF", "a GGUF file; use an ONNX export of the model"},
      Format{0, "\x89HDF", "an HDF5 file; export the model to ONNX"},
      Format{4, "TFL3", "a TensorFlow Lite model; convert it to ONNX"},
      Format{4, "ORTM", "in ONNX Runtime's own .ort format; use the .onnx file that it was made from"},
      Format{5, std::string_view("\0\0\0{\"", 5),
             "a safetensors file, which has weights but no graph; export the model to ONNX"},
  };
  std::string_view contents(reinterpret_cast<const char*>(bytes.data()), bytes.size());
  if (contents.empty()) fail<ModelError>("it is empty; download or export it again");
  // A model starts with its IR version, and a producer's name after that could look like anything.
  if (contents.front() == '\x08') return;
  contents.remove_prefix(std::min(contents.find_first_not_of("\r\n"), contents.size()));
  for (const Format& format : kFormats) {
    if (contents.substr(std::min(format.offset, contents.size())).starts_with(format.magic)) {
      fail<ModelError>("it is {}", format.diagnosis);
    }
  }
}

void require_complete(const Model& model) {
  // A file that is cut between two fields parses well, but lacks the later ones.
  if (model.graph.outputs.empty() || model.opsets.empty()) {
    fail<ModelError>("it has no {}, so it is cut short or not an ONNX model; download or export it again",
                     model.graph.outputs.empty() ? "graph with outputs" : "opset imports");
  }
  if (!model.graph.captures.empty()) {
    fail<ModelError>("it uses the value {}, which no input, initializer or node defines",
                     quote(model.graph.captures.front()));
  }
}

Model read(const os::MappedFile& file, ExternalData external_data, std::string_view subject) {
  try {
    refuse_other_formats(file.bytes);
    Model model = Parser(file.owner, std::move(external_data)).parse_model(file.bytes);
    require_complete(model);
    return model;
  } catch (const ModelError& error) {
    fail<ModelError>("cannot load {}: {}", subject, error.what());
  }
}

}  // namespace

Model read_model(const std::filesystem::path& path) {
  const std::string subject = text("the model {}", quote(path.string()));
  try {
    return read(os::map_file(path), ExternalData(path), subject);
  } catch (const std::system_error& error) {
    fail<ModelError>("cannot open {} ({}); give the path of an .onnx file", subject, error.code().message());
  }
}

Model read_model(std::span<const std::byte> bytes) {
  const auto copy = std::make_shared<const std::vector<std::byte>>(bytes.begin(), bytes.end());
  return read({.bytes = *copy, .owner = copy}, ExternalData(), "the model from its bytes");
}

}  // namespace pumice::onnx
