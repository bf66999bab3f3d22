// Reads ONNX model files, and the model in a compiled one. Both functions throw ModelError; what is valid but
// beyond Pumice is left for `check` to report.
#pragma once

#include <filesystem>
#include <span>

#include "onnx/model.hpp"

namespace pumice::onnx {

/// The model is a snapshot of the file and its external data: see support/snapshot.hpp.
Model read_model(const std::filesystem::path& path);

/// Copies the bytes, once. An ONNX file's external data is refused, since there is no folder to confine it
/// to.
Model read_model(std::span<const std::byte> bytes);

}  // namespace pumice::onnx
