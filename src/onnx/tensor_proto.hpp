// ONNX's TensorProto.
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

/// The result refers to `message` where it can, and then holds `owner`. Throws ModelError.
StoredTensor parse_tensor(std::span<const std::byte> message, const std::shared_ptr<const void>& owner,
                          ExternalData& external_data);

/// These two are for a StringStringEntryProto.
std::pair<std::string, std::string> parse_entry(std::span<const std::byte> message);
std::vector<std::byte> serialize_entry(std::string_view key, std::string_view value);

}  // namespace pumice::onnx
