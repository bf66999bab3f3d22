#include "onnx/tensor_proto.hpp"

#include <cstring>

#include "onnx/allowance.hpp"
#include "onnx/external_data.hpp"
#include "onnx/wire.hpp"
#include "support/element_type.hpp"
#include "support/fail.hpp"

namespace pumice::onnx {
namespace {

enum EntryField : uint8_t { kEntryKey = 1, kEntryValue = 2 };

/// A TensorProto's fields, before they are checked against each other.
struct TensorFields {
  std::string name;
  std::vector<int64_t> shape;
  int64_t data_type = 0;
  wire::Bytes raw_data;
  /// Each occurrence of the repeated fields float_data, int32_data, int64_data and so on, still encoded.
  std::vector<wire::Field> typed_data;
  bool is_external = false;
  std::map<std::string, std::string> external_entries;
};

TensorFields parse_fields(wire::Bytes message) {
  TensorFields tensor;
  for (const wire::Field& field : wire::Fields(message)) {
    switch (field.number()) {
      case kDims: field.append_to(tensor.shape); break;
      case kDataType: tensor.data_type = field.integer(); break;
      case kTensorName: tensor.name = field.string(); break;
      case kRawData: tensor.raw_data = field.bytes(); break;
      case kFloatData:
      case kInt32Data:
      case kStringData:
      case kInt64Data:
      case kDoubleData:
      case kUint64Data: tensor.typed_data.push_back(field); break;
      case kExternalData: tensor.external_entries.insert(parse_entry(field.bytes())); break;
      case kDataLocation: tensor.is_external = field.integer() == 1; break;
      default: break;
    }
  }
  return tensor;
}

TensorField typed_field_for(ElementType type) {
  switch (type) {
    case ElementType::float32: return kFloatData;
    case ElementType::float64: return kDoubleData;
    case ElementType::int64: return kInt64Data;
    case ElementType::uint32:
    case ElementType::uint64: return kUint64Data;
    // int32_data also holds floats narrower than 32 bits, as bit patterns, and sub-byte types, packed with
    // one byte in each entry.
    default: return kInt32Data;
  }
}

/// Decodes the integers in `piece`, and appends the low `width` bytes of each to `bytes`.
void append_narrowed(const wire::Field& piece, size_t width, std::vector<std::byte>& bytes) {
  std::vector<int64_t> integers;
  piece.append_to(integers);
  size_t end = bytes.size();
  bytes.resize(end + (integers.size() * width));
  for (const int64_t integer : integers) {
    std::memcpy(&bytes[end], &integer, width);
    end += width;
  }
}

Value from_typed_data(const TensorFields& tensor, ElementType type,
                      const std::shared_ptr<const void>& owner) {
  const TensorField wanted = typed_field_for(type);
  std::vector<std::byte> bytes;
  for (const wire::Field& piece : tensor.typed_data) {
    if (piece.number() != wanted) continue;
    if (wanted != kFloatData && wanted != kDoubleData) {
      append_narrowed(piece, byte_size(type), bytes);
      continue;
    }
    const wire::Bytes reals =
        piece.repeated_payload(wanted == kFloatData ? wire::Encoding::fixed32 : wire::Encoding::fixed64);
    if (tensor.typed_data.size() == 1) return {type, tensor.shape, reals, owner};
    bytes.insert(bytes.end(), reals.begin(), reals.end());
  }
  return adopt_bytes(type, tensor.shape, std::move(bytes));
}

/// Whether `type` is a 6-bit float. ONNX's raw data packs 6-bit floats end to end, lowest bit first, while a
/// Value stores each in a byte of its own.
bool has_six_bits(ElementType type) {
  return type == ElementType::float6e2m3 || type == ElementType::float6e3m2;
}

size_t raw_data_size(ElementType type, int64_t count) {
  return has_six_bits(type) ? ((count * 6) + 7) / 8 : byte_count(type, count);
}

/// Treats the low `from` bits of each byte in `fields` as one bit stream, and cuts that stream into `count`
/// fields of `to` bits. Each resulting field is returned in a byte of its own.
std::vector<std::byte> regrouped_bits(wire::Bytes fields, unsigned from, unsigned to, size_t count) {
  std::vector<std::byte> result(count);
  for (size_t bit = 0; bit < std::min(fields.size() * from, count * to); ++bit)
    result[bit / to] |= ((fields[bit / from] >> (bit % from)) & std::byte{1}) << (bit % to);
  return result;
}

Value from_six_bit_data(ElementType type, const std::vector<int64_t>& shape, wire::Bytes raw_data) {
  const int64_t count = element_count(shape);
  if (raw_data.size() != raw_data_size(type, count))
    fail<ModelError>("it has {} bytes, but its shape {} needs {}", raw_data.size(), shape,
                     raw_data_size(type, count));
  return adopt_bytes(type, shape, regrouped_bits(raw_data, 8, 6, count));
}

StoredValue to_value(const TensorFields& tensor, ElementType type, const std::shared_ptr<const void>& owner,
                     ExternalData& external_data) {
  require_modest_rank(tensor.shape.size());
  if (type == ElementType::string) {
    std::vector<std::string> strings;
    for (const wire::Field& piece : tensor.typed_data) {
      if (piece.number() == kStringData) strings.push_back(piece.string());
    }
    return Value(tensor.shape, std::move(strings));
  }
  if (tensor.is_external || tensor.external_entries.contains(kInModelFile)) {
    Snapshot bytes =
        external_data.find(tensor.external_entries, raw_data_size(type, element_count(tensor.shape)));
    if (has_six_bits(type)) return from_six_bit_data(type, tensor.shape, bytes.read().bytes);
    return {type, tensor.shape, std::move(bytes)};
  }
  if (!tensor.raw_data.empty()) {
    return has_six_bits(type) ? from_six_bit_data(type, tensor.shape, tensor.raw_data)
                              : Value(type, tensor.shape, tensor.raw_data, owner);
  }
  return from_typed_data(tensor, type, owner);
}

}  // namespace

std::pair<std::string, std::string> parse_entry(std::span<const std::byte> message) {
  std::pair<std::string, std::string> entry;
  for (const wire::Field& field : wire::Fields(message)) {
    if (field.number() == kEntryKey) entry.first = field.string();
    if (field.number() == kEntryValue) entry.second = field.string();
  }
  return entry;
}

std::vector<std::byte> serialize_entry(std::string_view key, std::string_view value) {
  std::vector<std::byte> message;
  wire::write_bytes(message, kEntryKey, std::as_bytes(std::span(key)));
  wire::write_bytes(message, kEntryValue, std::as_bytes(std::span(value)));
  return message;
}

StoredTensor parse_tensor(std::span<const std::byte> message, const std::shared_ptr<const void>& owner,
                          ExternalData& external_data) {
  const TensorFields tensor = parse_fields(message);
  if (tensor.data_type == 0) fail<ModelError>("the tensor {} has no element type", quote(tensor.name));
  const std::optional<ElementType> type = element_type_from_onnx(tensor.data_type);
  if (!type) {
    return {.name = tensor.name, .unsupported_type = text("tensor({})", data_type_name(tensor.data_type))};
  }
  try {
    return {.name = tensor.name, .value = to_value(tensor, *type, owner, external_data)};
  } catch (const Error& error) {
    fail<ModelError>("tensor {}: {}", quote(tensor.name), error.what());
  }
}

std::vector<std::byte> serialize_tensor(std::string_view name, const Value& value) {
  std::vector<std::byte> message;
  for (const int64_t size : value.shape()) wire::write_integer(message, kDims, size);
  wire::write_integer(message, kDataType, static_cast<int64_t>(value.type()));
  wire::write_bytes(message, kTensorName, std::as_bytes(std::span(name)));
  if (value.type() == ElementType::string) {
    for (const std::string& string : value.strings())
      wire::write_bytes(message, kStringData, std::as_bytes(std::span(string)));
  } else if (has_six_bits(value.type())) {
    wire::write_bytes(message, kRawData,
                      regrouped_bits(value.bytes(), 6, 8, raw_data_size(value.type(), value.size())));
  } else {
    wire::write_bytes(message, kRawData, value.bytes());
  }
  return message;
}

}  // namespace pumice::onnx
