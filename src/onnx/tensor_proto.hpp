// ONNX's TensorProto.
#pragma once

#include <pumice/value.hpp>

#include "onnx/model.hpp"

namespace pumice::onnx {

class ExternalData;

std::vector<std::byte> serialize_tensor(std::string_view name, const Value& value);

/// The result refers to `message` where it can, and then holds `owner`. Throws ModelError.
StoredTensor parse_tensor(std::span<const std::byte> message, const std::shared_ptr<const void>& owner,
                          ExternalData& external_data);

/// Parses a StringStringEntryProto.
std::pair<std::string, std::string> parse_entry(std::span<const std::byte> message);

}  // namespace pumice::onnx
