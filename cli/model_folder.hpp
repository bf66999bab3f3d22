// Finds the model in a folder.
#pragma once

#include <filesystem>

namespace pumice::cli {

/// `path` itself, unless it is a folder. Then it is model.onnx, onnx/model.onnx, or the only .onnx file in
/// those two places. Throws ArgumentError, which lists the choices, if there is no such file.
std::filesystem::path model_file_at(const std::filesystem::path& path);

}  // namespace pumice::cli
