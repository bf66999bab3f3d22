// Reads and writes ONNX's TensorProto.
#pragma once

#include <pumice/value.hpp>

#include "onnx/model.hpp"

namespace pumice::onnx {

class ExternalData;

enum TensorField : uint8_t {
  kDims = 1,
  kDataType = 2,
  kFloatData = 4,
  kInt32Data = 5,
  kStringData = 6,
  kInt64Data = 7,
  kTensorName = 8,
  kRawData = 9,
  kDoubleData = 10,
  kUint64Data = 11,
  kExternalData = 13,
  kDataLocation = 14,
};

std::vector<std::byte> serialize_tensor(std::string_view name, const Value& value);

/// Parses a TensorProto. Where possible the result points into `message` instead of copying the elements, and
/// then keeps `owner` alive. Throws ModelError for a malformed tensor.
StoredTensor parse_tensor(std::span<const std::byte> message, const std::shared_ptr<const void>& owner,
                          ExternalData& external_data);

/// Parse and serialise a StringStringEntryProto, which is a pair of a key and a value.
std::pair<std::string, std::string> parse_entry(std::span<const std::byte> message);
std::vector<std::byte> serialize_entry(std::string_view key, std::string_view value);

}  // namespace pumice::onnx
