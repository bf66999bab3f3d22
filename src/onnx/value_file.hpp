// The .pb files of the ONNX test layout: a TensorProto, SequenceProto, MapProto or OptionalProto.
#pragma once

#include <pumice/session.hpp>

namespace pumice::onnx {

struct NamedValue {
  /// The name that the file gives the value, which may be empty.
  std::string name;
  Value value;
};

/// Reads a .pb file. The file does not say which kind of message it holds, so the kind is taken from
/// `declared`. The returned value owns an aligned copy of its elements. Throws ArgumentError for a missing or
/// damaged file, and UnsupportedError for a type that Pumice lacks.
NamedValue read_value_file(const std::filesystem::path& path, const ValueInfo& declared = {});

/// Serialises a value as the contents of a .pb file.
std::vector<std::byte> serialize_value(std::string_view name, const Value& value, bool is_optional = false);

}  // namespace pumice::onnx
