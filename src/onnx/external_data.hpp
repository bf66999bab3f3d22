// The files beside a model that hold its large tensors.
#pragma once

#include <map>

#include "support/snapshot.hpp"

namespace pumice::onnx {

/// So many bytes of a model's files are read into memory. The rest is streamed, so that a large model never
/// lies in host memory as a whole.
inline constexpr uint64_t kMostModelBytesInMemory = 256 << 20;

/// In a tensor's external_data, this key in place of a location stands for the model's own file.
inline constexpr const char* kInModelFile = "pumice.in_model_file";

/// Opens each data file once. A model may only name files in or below its own folder.
class ExternalData {
 public:
  /// For a model that is not a file, and so can have no external data.
  ExternalData() = default;
  explicit ExternalData(std::filesystem::path model_path) : model_path_(std::move(model_path)) {}
  /// For a model that brings its files along, by their locations.
  explicit ExternalData(std::map<std::string, Snapshot> files) : files_(std::move(files)) {}

  /// Sets what `kInModelFile` refers to.
  void set_model_file(Snapshot contents) { model_file_ = std::move(contents); }

  /// The `size` bytes that a tensor's external_data entries point to. Throws ModelError.
  Snapshot find(const std::map<std::string, std::string>& entries, size_t size);
  /// The files that `find` has opened.
  [[nodiscard]] const std::map<std::string, Snapshot>& files() const { return files_; }

 private:
  [[nodiscard]] std::filesystem::path resolve(const std::string& location) const;
  const Snapshot& file_at(const std::string& location);

  std::filesystem::path model_path_;
  Snapshot model_file_;
  std::map<std::string, Snapshot> files_;
  uint64_t bytes_opened_ = 0;
};

}  // namespace pumice::onnx
