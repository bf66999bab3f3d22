// Reads an ONNX model, from an .onnx file or from inside a compiled file. Both functions throw ModelError for
// a malformed file. A model that is valid but unsupported is read without error, and `check` reports it
// later.
#pragma once

#include <filesystem>
#include <span>

#include "onnx/model.hpp"

namespace pumice::onnx {

/// The model holds a snapshot of the file and its external data, so later changes to those files cannot alter
/// it; see support/snapshot.hpp. External data is in `data_folder`, or beside the file if that is empty.
Model read_model(const std::filesystem::path& path, const std::filesystem::path& data_folder = {});

/// Reads a model from memory, and makes one copy of the bytes. Without a `data_folder`, an ONNX model with
/// external data is refused, since there is no folder to which the paths of its data files could be
/// restricted.
Model read_model(std::span<const std::byte> bytes, const std::filesystem::path& data_folder = {});

}  // namespace pumice::onnx
