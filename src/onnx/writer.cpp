#include "onnx/writer.hpp"

#include "onnx/tensor_rewriting.hpp"
#include "support/archive.hpp"
#include "support/fail.hpp"

namespace pumice::onnx {
namespace {

namespace fs = std::filesystem;

void write_file(const fs::path& path, const Snapshot& contents) {
  OutputFile file(path);
  file.append(contents);
  file.finish();
}

}  // namespace

void save_copy(const Model& model, const fs::path& original, const fs::path& path) {
  if (is_same_file(original, path)) return;
  refuse_to_replace(path, files_of(model, original));
  if (model.archive) return write_file(path, model.archive->file());
  const bool is_beside_its_data = !original.empty() && is_same_file(fs::absolute(original).parent_path(),
                                                                    fs::absolute(path).parent_path());
  if (model.source.external_data.empty() || is_beside_its_data) return write_file(path, model.source.model);

  std::map<std::string, std::string> locations;
  for (const auto& [location, data] : model.source.external_data) {
    const std::string name = text("{}.{}.data", path.filename().string(), locations.size());
    write_file(path.parent_path() / name, data);
    locations.emplace(location, name);
  }
  write_file(path, share(with_locations(model.source.model, locations)));
}

std::vector<fs::path> files_of(const Model& model, const fs::path& original) {
  std::vector files{original};
  if (model.archive) return files;
  for (const auto& [location, data] : model.source.external_data)
    files.push_back(original.parent_path() / location);
  return files;
}

}  // namespace pumice::onnx
