// Tensors in .npy, .npz and .pb files. Errors are ArgumentErrors that name the file.
#pragma once

#include <filesystem>

#include "onnx/value_file.hpp"

namespace pumice::cli {

using onnx::NamedValue;

enum class TensorFormat : uint8_t { npy, npz, pb };

TensorFormat format_of(const std::filesystem::path& path);

/// Only .npz holds more than one. A tensor's name is empty where the file gives it none.
/// `declared` tells what a .pb file holds, if that is not a tensor.
std::vector<NamedValue> read_tensors(const std::filesystem::path& path, const ValueInfo& declared = {});
/// `is_optional` is for a .pb file.
void write_tensors(const std::filesystem::path& path, const std::vector<NamedValue>& tensors,
                   bool is_optional);

}  // namespace pumice::cli
