#include "onnx/external_data.hpp"

#include <algorithm>
#include <charconv>

#include "support/fail.hpp"
#include "support/paths.hpp"

namespace pumice::onnx {
namespace {

namespace fs = std::filesystem;

bool is_inside(const fs::path& file, const fs::path& folder) {
  return std::ranges::mismatch(folder, file).in1 == folder.end();
}

uint64_t number_entry(const std::map<std::string, std::string>& entries, const std::string& key,
                      uint64_t fallback) {
  const auto found = entries.find(key);
  if (found == entries.end()) return fallback;
  const std::string& digits = found->second;
  uint64_t number = 0;
  const auto [end, error] = std::from_chars(digits.data(), digits.data() + digits.size(), number);
  if (error != std::errc() || end != digits.data() + digits.size()) {
    fail<ModelError>("its external data has the {} {}, which is not a number of bytes", key, quote(digits));
  }
  return number;
}

[[noreturn]] void fail_no_name(const std::string& location) {
  fail<ModelError>("the location {} of its external data is not a file name", quote(location));
}

fs::path path_named(const std::string& location) try {
  if (location.empty() || location.find('\0') != std::string::npos) fail_no_name(location);
  return os::path_from(location);
} catch (const ArgumentError&) {
  fail_no_name(location);
}

[[noreturn]] void fail_outside(const std::string& location) {
  fail<ModelError>(
      "its external data {} lies outside the model's folder, which is not allowed; keep the file beside "
      "the model, under a relative name",
      quote(location));
}

}  // namespace

fs::path ExternalData::resolve(const std::string& location) const {
  const fs::path relative = path_named(location).lexically_normal();
  if (relative.has_root_path() || *relative.begin() == "..") fail_outside(location);
  const fs::path folder = os::real_path(folder_.empty() ? folder_of(model_path_) : folder_);
  fs::path file = os::real_path(folder / relative);
  // In a Hugging Face cache, the model and its data are both symbolic links into another folder. So the
  // folder that the model's link points into is allowed as well.
  const bool is_beside_target =
      !model_path_.empty() && is_inside(file, os::real_path(model_path_).parent_path());
  if (!is_inside(file, folder) && !is_beside_target) fail_outside(location);
  return file;
}

const Snapshot& ExternalData::file_at(const std::string& location) {
  if (const auto found = files_.find(location); found != files_.end()) return found->second;
  if (model_path_.empty() && folder_.empty()) {
    fail<ModelError>("its data is in the separate file {}; load the model by its path", quote(location));
  }
  try {
    // A file that is read on demand stays open, and some models have a file for each tensor, which is more
    // than a process may keep open. So small files are always read into memory, even beyond the budget.
    constexpr uint64_t kNeverStreamedBytes = 4 << 20;
    const uint64_t budget = kMostModelBytesInMemory - std::min(bytes_opened_, kMostModelBytesInMemory);
    Snapshot file = Snapshot::of_file(resolve(location), std::max(budget, kNeverStreamedBytes));
    bytes_opened_ += file.size();
    return files_.emplace(location, std::move(file)).first->second;
  } catch (const std::system_error& error) {
    fail<ModelError>("cannot open its external data {} ({}); that must be a regular file beside the model",
                     quote(location), error.code().message());
  }
}

Snapshot ExternalData::find(const std::map<std::string, std::string>& entries, size_t size) {
  const uint64_t offset = number_entry(entries, "offset", 0);
  if (entries.contains(kInModelFile)) return model_file_.part(offset, number_entry(entries, "length", 0));
  const auto location = entries.find("location");
  if (location == entries.end()) fail<ModelError>("its external data has no location");
  // Some exporters write a length of 0 to mean that the length follows from the tensor's shape.
  if (const uint64_t length = number_entry(entries, "length", 0); length != 0 && length != size) {
    fail<ModelError>("its shape takes {} bytes, but its external data has the length {}", size, length);
  }
  const Snapshot& file = file_at(location->second);
  if (offset > file.size() || size > file.size() - offset) {
    fail<ModelError>(
        "it needs {} bytes at offset {} of {}, which has only {}; that file may be cut short or a Git LFS "
        "pointer, so download it again",
        size, offset, quote(location->second), file.size());
  }
  return file.part(offset, size);
}

}  // namespace pumice::onnx
