// The files beside a model that hold its large tensors.
#pragma once

#include <map>

#include "support/os.hpp"

namespace pumice::onnx {

/// Maps each data file once. A model may only name files in or below its own folder.
class ExternalData {
 public:
  /// For a model that is not a file, and so can have no external data.
  ExternalData() = default;
  explicit ExternalData(std::filesystem::path model_file) : model_file_(std::move(model_file)) {}
  /// For a model that brings its files along, by their locations.
  explicit ExternalData(std::map<std::string, os::MappedFile> files) : files_(std::move(files)) {}

  /// The `size` bytes that a tensor's external_data entries point to. Throws ModelError.
  os::MappedFile find(const std::map<std::string, std::string>& entries, size_t size);
  /// The files that `find` has opened.
  [[nodiscard]] const std::map<std::string, os::MappedFile>& files() const { return files_; }

 private:
  [[nodiscard]] std::filesystem::path resolve(const std::string& location) const;
  const os::MappedFile& file_at(const std::string& location);

  std::filesystem::path model_file_;
  std::map<std::string, os::MappedFile> files_;
};

}  // namespace pumice::onnx
