#pragma once

#include "onnx/model.hpp"

namespace pumice::onnx {

/// Writes the bytes that `model` was read from to `path`, so that it loads from there. `original` is the file
/// that it was read from, or empty.
///
/// In another folder, external data is copied too. It gets names that begin with that of `path`, since the
/// folder may hold another model's data under the old ones. Throws ArgumentError if it cannot write, or if
/// `path` is the model's own external data.
void save_copy(const Model& model, const std::filesystem::path& original, const std::filesystem::path& path);

/// The files that `model` was read from: `original`, and its external data.
std::vector<std::filesystem::path> files_of(const Model& model, const std::filesystem::path& original);

}  // namespace pumice::onnx
