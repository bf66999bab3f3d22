// The field numbers are those of onnx.proto.
#include "onnx/type_proto.hpp"

#include "onnx/allowance.hpp"
#include "support/element_type.hpp"
#include "support/fail.hpp"

namespace pumice::onnx {
namespace {

using wire::Bytes;
using wire::Field;
using wire::Fields;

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
    require_modest_rank(shape.size());
  }
  return shape;
}

enum TypeField : uint8_t {
  kTensorType = 1,
  kSequenceType = 4,
  kMapType = 5,
  kDenotation = 6,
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
      case kDenotation: continue;
      // An opaque type, or a kind of type that is newer than those above.
      default: return text("value of kind {}", kind.number());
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

/// If the TypeProto `type` is of the given kind (tensor, sequence and so on), returns the field `number` of
/// that kind's message. Returns nothing if the type is of another kind or lacks the field.
std::optional<Field> part_of(Bytes type, TypeField kind, uint64_t number) {
  std::optional<Field> found;
  for (const Field& field : Fields(type)) {
    if (field.number() != kind) continue;
    for (const Field& part : Fields(field.bytes())) {
      if (part.number() == number) found = part;
    }
  }
  return found;
}

/// Fills in `declared` from a TypeProto, and returns false for a type that Pumice lacks. The supported types
/// have the form optional(seq(map(key, tensor))), where any of the three outer layers may be left out.
bool parse_type(Bytes type, Declaration& declared) {
  enum : uint8_t { kContent = 1, kKeyType = 1, kValueType = 2, kElemType = 1, kShape = 2 };
  ValueInfo& info = declared.info;
  if (const auto content = part_of(type, kOptionalType, kContent)) {
    info.is_optional = true;
    type = content->bytes();
  }
  if (const auto content = part_of(type, kSequenceType, kContent)) {
    info.kind = ValueKind::sequence;
    type = content->bytes();
  }
  if (const auto key = part_of(type, kMapType, kKeyType)) {
    if (info.kind != ValueKind::sequence) info.kind = ValueKind::map;
    info.key_type = element_type_from_onnx(key->integer());
    const auto content = part_of(type, kMapType, kValueType);
    if (!content || !(info.key_type == ElementType::string || info.key_type == ElementType::int64))
      return false;
    type = content->bytes();
  }
  if (const auto shape = part_of(type, kTensorType, kShape)) info.shape = parse_shape(shape->bytes());
  const auto number = part_of(type, kTensorType, kElemType);
  if (!number || number->integer() == 0) {
    const std::string rest = spell_type(type, 0);
    return rest.empty() || rest.starts_with("tensor");
  }
  const std::optional<ElementType> element = element_type_from_onnx(number->integer());
  declared.has_type = element.has_value();
  if (element) info.type = *element;
  return declared.has_type;
}

/// Wraps the name of a tensor's type in the map, sequence and optional that hold it.
std::string in_containers(const ValueInfo& info, std::string name, const auto& name_of_key) {
  if (info.key_type) name = text("map({},{})", name_of_key(*info.key_type), name);
  if (info.kind == ValueKind::sequence) name = text("seq({})", name);
  return info.is_optional ? text("optional({})", name) : name;
}

}  // namespace

Declaration parse_declaration(Bytes message) {
  enum : uint8_t { kName = 1, kType = 2 };
  Declaration declared;
  for (const Field& field : Fields(message)) {
    if (field.number() == kName) declared.info.name = field.string();
    if (field.number() == kType && !parse_type(field.bytes(), declared)) {
      declared.unsupported_type = spell_type(field.bytes(), 0);
    }
  }
  return declared;
}

std::string onnx_type_name(const ValueInfo& info) {
  const auto name_of = [](ElementType type) { return data_type_name(static_cast<int>(type)); };
  return in_containers(info, text("tensor({})", name_of(info.type)), name_of);
}

std::string describe_type(const ValueInfo& info) {
  if (info.kind == ValueKind::none) return "none";
  return in_containers(info, text("{}", info.type), [](ElementType type) { return to_string(type); });
}

ValueInfo type_of(const Value& value) {
  ValueInfo info{.type = value.type(), .kind = value.kind()};
  const bool has_items = value.kind() == ValueKind::sequence && !value.items().empty();
  const Value& inner = has_items ? value.items().front() : value;
  if (inner.kind() == ValueKind::map) info.key_type = inner.keys().type();
  return info;
}

}  // namespace pumice::onnx
