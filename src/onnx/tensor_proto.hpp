// ONNX's TensorProto: the tensors inside a model, and the .pb files of the ONNX test layout.
#pragma once

#include <pumice/value.hpp>

#include <filesystem>

#include "onnx/model.hpp"

namespace pumice::onnx {

class ExternalData;

struct NamedValue {
  /// May be empty.
  std::string name;
  Value value;
};

/// The value owns an aligned copy of its elements. Throws ArgumentError for a missing or damaged file,
/// and UnsupportedError for an element type that Pumice lacks.
NamedValue read_tensor_file(const std::filesystem::path& path);

/// The contents of a .pb file.
std::vector<std::byte> serialize_tensor(std::string_view name, const Value& value);

/// The result refers to `message` where it can, and then holds `owner`. Throws ModelError.
StoredTensor parse_tensor(std::span<const std::byte> message, const std::shared_ptr<const void>& owner,
                          ExternalData& external_data);

/// Parses a StringStringEntryProto.
std::pair<std::string, std::string> parse_entry(std::span<const std::byte> message);

}  // namespace pumice::onnx
