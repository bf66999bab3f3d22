// The field numbers are those of onnx.proto.
#include "onnx/reader.hpp"

#include <algorithm>
#include <array>
#include <unordered_map>
#include <unordered_set>
#include <utility>

#include "onnx/external_data.hpp"
#include "onnx/functions.hpp"
#include "onnx/source_sections.hpp"
#include "onnx/sparse_tensor.hpp"
#include "onnx/tensor_proto.hpp"
#include "onnx/tensor_rewriting.hpp"
#include "onnx/topology.hpp"
#include "onnx/type_proto.hpp"
#include "onnx/wire.hpp"
#include "support/bytes.hpp"
#include "support/fail.hpp"
#include "support/limits.hpp"
#include "support/paths.hpp"

namespace pumice::onnx {
namespace {

using wire::Bytes;
using wire::Field;
using wire::Fields;

std::string parse_domain(const Field& field) {
  const std::string domain = field.string();
  return domain == "ai.onnx" ? "" : domain;
}

using Opsets = std::map<std::string, int64_t>;

/// Reads the opsets that a model or a function imports. `number` is the field number of `opset_import` in
/// `message`.
Opsets parse_opsets(Bytes message, uint64_t number) {
  enum : uint8_t { kDomain = 1, kVersion = 2 };
  Opsets opsets;
  for (const Field& entry : Fields(message)) {
    if (entry.number() != number) continue;
    std::string domain;
    int64_t version = 0;
    for (const Field& field : Fields(entry.bytes())) {
      if (field.number() == kDomain) domain = parse_domain(field);
      if (field.number() == kVersion) version = field.integer();
    }
    opsets[domain] = std::max(opsets[domain], version);
  }
  return opsets;
}

/// The value of an attribute that has an AttributeType but no value field. Protobuf writers may omit a zero
/// or an empty list, so the value is zero or empty.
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

/// Graph editors can leave two initializers with the same name in a file. The last is kept, as in ONNX
/// Runtime.
void drop_replaced_initializers(Graph& graph) {
  std::unordered_map<std::string, size_t> copies;
  for (const StoredTensor& initializer : graph.initializers) ++copies[initializer.name];
  for (StoredTensor& initializer : std::exchange(graph.initializers, {})) {
    if (--copies[initializer.name] == 0) graph.initializers.push_back(std::move(initializer));
  }
}

void separate_defaulted_inputs(Graph& graph) {
  std::unordered_set<std::string_view> initialized;
  for (const StoredTensor& initializer : graph.initializers) initialized.insert(initializer.name);
  for (Declaration& input : std::exchange(graph.inputs, {})) {
    (initialized.contains(input.info.name) ? graph.defaulted_inputs : graph.inputs)
        .push_back(std::move(input));
  }
}

void parse_graph_metadata(Bytes graph, ModelMetadata& metadata) {
  enum : uint8_t { kName = 2, kDocString = 10 };
  for (const Field& field : Fields(graph)) {
    if (field.number() == kName) metadata.graph_name = field.string();
    if (field.number() == kDocString) metadata.graph_description = field.string();
  }
}

/// Parses the protobuf messages that can contain tensors: models, functions, graphs, nodes and attributes.
class Parser {
 public:
  Parser(std::shared_ptr<const void> owner, ExternalData external_data)
      : owner_(std::move(owner)), external_data_(std::move(external_data)) {}

  Model parse_model(Bytes message);

 private:
  Graph parse_graph(Bytes message, int depth);
  Node parse_node(Bytes message, int depth);
  Attribute parse_attribute(Bytes message, int depth);
  void add_function(Bytes message, const Opsets& model_opsets);
  void charge_for_each_field(Bytes message);

  std::shared_ptr<const void> owner_;
  ExternalData external_data_;
  /// The opsets imported by the model or the function that is being parsed.
  Opsets opsets_;
  Functions functions_;
  Allowance allowance_;
  bool has_references_ = false;
};

/// Charges the memory budget the cost of one node for each field of a graph or function message, since most
/// of those fields are nodes and declarations.
void Parser::charge_for_each_field(Bytes message) {
  for ([[maybe_unused]] const Field& field : Fields(message)) allowance_.charge(Allowance::kBytesPerNode);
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
    kReference,
    kSparse
  };
  allowance_.charge(sizeof(Attribute));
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
      case kReference: attribute.reference = field.string(); break;
      case kSparse: value = parse_sparse_tensor(field.bytes(), owner_, external_data_, allowance_); break;
      default: break;
    }
  }
  if (std::holds_alternative<std::monostate>(value)) value = empty_attribute(type);
  has_references_ |= !attribute.reference.empty();
  return attribute;
}

Node Parser::parse_node(Bytes message, int depth) {
  enum : uint8_t {
    kInput = 1,
    kOutput = 2,
    kName = 3,
    kOpType = 4,
    kAttribute = 5,
    kDomain = 7,
    kOverload = 8
  };
  Node node;
  for (const Field& field : Fields(message)) {
    switch (field.number()) {
      case kInput: node.inputs.push_back(field.string()); break;
      case kOutput: node.outputs.push_back(field.string()); break;
      case kName: node.name = field.string(); break;
      case kOpType: node.op_type = field.string(); break;
      case kAttribute: node.attributes.push_back(parse_attribute(field.bytes(), depth)); break;
      case kDomain: node.domain = parse_domain(field); break;
      case kOverload: node.overload = field.string(); break;
      default: break;
    }
  }
  if (const auto imported = opsets_.find(node.domain); imported != opsets_.end())
    node.opset = imported->second;
  return node;
}

Graph Parser::parse_graph(Bytes message, int depth) {
  enum : uint8_t { kNode = 1, kInitializer = 5, kInput = 11, kOutput = 12, kSparseInitializer = 15 };
  charge_for_each_field(message);
  Graph graph;
  for (const Field& field : Fields(message)) {
    switch (field.number()) {
      case kNode: graph.nodes.push_back(parse_node(field.bytes(), depth)); break;
      case kInitializer:
        graph.initializers.push_back(parse_tensor(field.bytes(), owner_, external_data_));
        break;
      case kInput: graph.inputs.push_back(parse_declaration(field.bytes())); break;
      case kOutput: graph.outputs.push_back(parse_declaration(field.bytes())); break;
      case kSparseInitializer:
        graph.initializers.push_back(parse_sparse_tensor(field.bytes(), owner_, external_data_, allowance_));
        break;
      default: break;
    }
  }
  drop_replaced_initializers(graph);
  separate_defaulted_inputs(graph);
  resolve_topology(graph);
  return graph;
}

void Parser::add_function(Bytes message, const Opsets& model_opsets) {
  enum : uint8_t {
    kName = 1,
    kInput = 4,
    kOutput = 5,
    kNode = 7,
    kOpsetImport = 9,
    kDomain,
    kDefault,
    kOverload = 13
  };
  charge_for_each_field(message);
  opsets_ = parse_opsets(message, kOpsetImport);
  opsets_.insert(model_opsets.begin(), model_opsets.end());
  Functions::key_type key;
  auto& [domain, name, overload] = key;
  Function function;
  for (const Field& field : Fields(message)) {
    switch (field.number()) {
      case kName: name = field.string(); break;
      case kInput: function.body.inputs.push_back({{.name = field.string()}}); break;
      case kOutput: function.body.outputs.push_back({{.name = field.string()}}); break;
      case kNode: function.body.nodes.push_back(parse_node(field.bytes(), 0)); break;
      case kDomain: domain = parse_domain(field); break;
      case kDefault: function.defaults.push_back(parse_attribute(field.bytes(), 0)); break;
      case kOverload: overload = field.string(); break;
      default: break;
    }
  }
  resolve_topology(function.body);
  if (!function.body.captures.empty()) {
    fail<ModelError>("the function {} uses the value {}, which it does not define", quote(name),
                     quote(function.body.captures.front()));
  }
  if (!functions_.emplace(key, std::move(function)).second)
    fail<ModelError>("it defines the function {} twice", quote(name));
}

Model Parser::parse_model(Bytes message) {
  enum : uint8_t {
    kProducerName = 2,
    kDomain = 4,
    kModelVersion,
    kDocString,
    kGraph,
    kOpsetImport,
    kMetadata = 14,
    kFunction = 25,
  };
  Model model{.opsets = parse_opsets(message, kOpsetImport)};
  for (const Field& field : Fields(message)) {
    switch (field.number()) {
      case kProducerName: model.metadata.producer_name = field.string(); break;
      case kDomain: model.metadata.domain = field.string(); break;
      case kModelVersion: model.metadata.version = field.integer(); break;
      case kDocString: model.metadata.description = field.string(); break;
      case kGraph:
        opsets_ = model.opsets;
        model.graph = parse_graph(field.bytes(), 0);
        parse_graph_metadata(field.bytes(), model.metadata);
        break;
      case kMetadata: model.metadata.properties.insert(parse_entry(field.bytes())); break;
      case kFunction: add_function(field.bytes(), model.opsets); break;
      default: break;
    }
  }
  if (!functions_.empty() || has_references_) inline_functions(model, functions_, allowance_);
  model.source.external_data = external_data_.files();
  return model;
}

/// Throws a helpful ModelError for the kinds of file that people mistake for an ONNX model. Each kind is
/// recognised by leading bytes that no ONNX model can have.
void refuse_other_formats(Bytes bytes) {
  struct Format {
    size_t offset;
    std::string_view magic;
    std::string_view diagnosis;
  };
  // A safetensors file starts with the 8-byte length of its JSON header. This pattern matches the three high
  // bytes of that length, and the first two characters of the header.
  static constexpr std::string_view kSafetensors("\0\0\0{\"", 5);
  static constexpr std::array kFormats{
      Format{4, "TFL3", "a TensorFlow Lite model; convert it to ONNX"},
      Format{4, "ORTM", "in ONNX Runtime's own .ort format; use the .onnx file that it was made from"},
      Format{5, kSafetensors, "a safetensors file, which has weights but no graph; export the model to ONNX"},
      Format{0, "version https://git-lfs", "a Git LFS pointer; run `git lfs pull` to get the model itself"},
      Format{0, "<", "an HTML or XML page; download the raw file, not the page that shows it"},
      Format{0, "{", "JSON text, perhaps a server's error message; download the .onnx file"},
      Format{0, "PK\x03\x04", "a zip archive or a PyTorch checkpoint; unpack it, or export it to ONNX"},
      Format{0, "\x80\x02", "a pickle, such as an old PyTorch checkpoint; export the model to ONNX"},
      Format{0, "\x80\x04", "a pickle, such as an old PyTorch checkpoint; export the model to ONNX"},
      Format{0, "\x1f\x8b", "a gzip archive; unpack it first"},
      Format{0, "GGUF", "a GGUF file; use an ONNX export of the model"},
      Format{0, "\x89HDF", "an HDF5 file; export the model to ONNX"},
  };
  const std::string_view contents = as_characters(bytes);
  if (contents.empty()) fail<ModelError>("it is empty; download or export it again");
  // An ONNX model starts with 0x08, the tag of its IR version. Such a file is not tested further, since the
  // producer's name that follows could match any pattern. Only a safetensors file, whose header length may
  // also start with 0x08, is still tested.
  if (contents.front() == '\x08' &&
      !contents.substr(std::min<size_t>(5, contents.size())).starts_with(kSafetensors))
    return;
  // A text file may start with a byte-order mark and white space, which are skipped.
  const size_t text_start = std::min(contents.find_first_not_of("\xef\xbb\xbf\r\n\t "), contents.size());
  for (const Format& format : kFormats) {
    const size_t offset = format.offset > 0 ? std::min(format.offset, contents.size()) : text_start;
    if (contents.substr(offset).starts_with(format.magic)) fail<ModelError>("it is {}", format.diagnosis);
  }
}

void require_complete(const Model& model) {
  // A file that is truncated exactly between two protobuf fields parses without error, but lacks the later
  // fields.
  if (model.graph.outputs.empty() || model.opsets.empty()) {
    fail<ModelError>("it has no {}, so it is cut short or not an ONNX model; download or export it again",
                     model.graph.outputs.empty() ? "graph with outputs" : "opset imports");
  }
  if (!model.graph.captures.empty()) {
    fail<ModelError>("it uses the value {}, which no input, initializer or node defines",
                     quote(model.graph.captures.front()));
  }
}

Model read_onnx(const Snapshot& file, ExternalData external_data) {
  constexpr uint64_t kBytesThatTellTheFormat = 4096;
  refuse_other_formats(file.part(0, kBytesThatTellTheFormat).read().bytes);
  if (file.size() > kMostModelBytes)
    fail<ModelError>("it is over 2 GiB, which no ONNX file may be; export it with external data");
  const SharedBytes message = file.is_streamed() ? share(without_large_tensors(file)) : file.read();
  external_data.set_model_file(file);
  Model model = Parser(message.owner, std::move(external_data)).parse_model(message.bytes);
  require_complete(model);
  model.source.model = file;
  return model;
}

/// Reads an ONNX file or a compiled file. `external_data` is used only for an ONNX file, since a compiled
/// file contains its own external data.
Model read_either_format(const Snapshot& file, ExternalData external_data) {
  if (!Archive::begins(file)) return read_onnx(file, std::move(external_data));
  const auto archive = std::make_shared<const Archive>(file);
  const Source source = source_in(*archive);
  Model model = read_onnx(source.model, ExternalData(source.external_data));
  model.compiled_with = options_in(*archive);
  model.archive = archive;
  return model;
}

}  // namespace

Model read_model(const std::filesystem::path& path, const std::filesystem::path& data_folder) try {
  return read_either_format(Snapshot::of_file(path, kMostModelBytesInMemory),
                            ExternalData(path, data_folder));
} catch (const ModelError& error) {
  fail<ModelError>("cannot load the model {}: {}", quote_path(path), error.what());
} catch (const std::system_error& error) {
  fail<ModelError>("cannot open the model {} ({}); give the path of an .onnx or .pumice file",
                   quote_path(path), error.code().message());
}

Model read_model(std::span<const std::byte> bytes, const std::filesystem::path& data_folder) try {
  return read_either_format(share({bytes.begin(), bytes.end()}), ExternalData({}, data_folder));
} catch (const ModelError& error) {
  fail<ModelError>("cannot load the model from its bytes: {}", error.what());
}

}  // namespace pumice::onnx
