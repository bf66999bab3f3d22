// The files beside a model that hold its large tensors.
#pragma once

#include <map>

#include "support/snapshot.hpp"

namespace pumice::onnx {

/// Up to this many bytes of a model's files are read into memory. Larger files are read on demand, so that a
/// large model is never in host memory as a whole.
inline constexpr uint64_t kMostModelBytesInMemory = 256 << 20;

/// A key for a tensor's external_data entries. It takes the place of "location", and means that the data lies
/// in the model's own file.
inline constexpr const char* kInModelFile = "pumice.in_model_file";

/// Opens each data file once. A model may only name files in or below its own folder.
class ExternalData {
 public:
  /// For a model that was not loaded from a file, and so can have no external data.
  ExternalData() = default;
  /// `folder` takes the place of the model's own, unless it is empty. Only with it may `model_path` be empty.
  explicit ExternalData(std::filesystem::path model_path, std::filesystem::path folder = {})
      : model_path_(std::move(model_path)), folder_(std::move(folder)) {}
  /// For a model whose data files are already at hand, as in a compiled file. `files` is keyed by the
  /// location that the model gives.
  explicit ExternalData(std::map<std::string, Snapshot> files) : files_(std::move(files)) {}

  /// Sets the contents of the model's own file, from which tensors marked with `kInModelFile` are read.
  void set_model_file(Snapshot contents) { model_file_ = std::move(contents); }

  /// The `size` bytes that a tensor's external_data entries point to. Throws ModelError.
  Snapshot find(const std::map<std::string, std::string>& entries, size_t size);
  /// The files that `find` has opened.
  [[nodiscard]] const std::map<std::string, Snapshot>& files() const { return files_; }

 private:
  [[nodiscard]] std::filesystem::path resolve(const std::string& location) const;
  const Snapshot& file_at(const std::string& location);

  std::filesystem::path model_path_;
  std::filesystem::path folder_;
  Snapshot model_file_;
  std::map<std::string, Snapshot> files_;
  uint64_t bytes_opened_ = 0;
};

}  // namespace pumice::onnx
