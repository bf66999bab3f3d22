#pragma once

#include "onnx/model.hpp"

namespace pumice::onnx {

/// Writes the bytes that `model` was read from to `path`, so that the model can be loaded from there.
/// `original` is the path that the model was read from, or empty if it was read from memory.
///
/// If `path` is in another folder, the external data files are copied too. The copies get names that begin
/// with the file name of `path`, since the folder may hold another model's data under the old names. Throws
/// ArgumentError if a file cannot be written, or if `path` is one of the model's own external data files.
void save_copy(const Model& model, const std::filesystem::path& original, const std::filesystem::path& path);

/// The files that `model` was read from: `original`, and its external data.
std::vector<std::filesystem::path> files_of(const Model& model, const std::filesystem::path& original);

}  // namespace pumice::onnx
