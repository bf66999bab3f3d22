#include "model_folder.hpp"

#include <algorithm>

#include "support/fail.hpp"
#include "support/paths.hpp"

namespace pumice::cli {

std::filesystem::path model_file_at(const std::filesystem::path& path) try {
  if (path.empty() || os::kind_of(path) != os::FileKind::folder) return path;
  std::vector<std::filesystem::path> models;
  for (const std::filesystem::path& folder : {path, path / "onnx"}) {
    if (os::kind_of(folder / "model.onnx") == os::FileKind::file) return folder / "model.onnx";
    if (os::kind_of(folder) != os::FileKind::folder) continue;
    for (const os::FolderEntry& entry : os::list_folder(folder)) {
      // macOS leaves a "._NAME" beside each file that it copies to another system's disk.
      if (os::is_same_name(entry.path.extension(), ".onnx") &&
          os::kind_of(entry.path) == os::FileKind::file &&
          !os::text_of(entry.path.filename()).starts_with("._"))
        models.push_back(entry.path);
    }
  }
  if (models.size() == 1) return models.front();
  if (models.empty())
    fail<ArgumentError>("the folder {} has no .onnx file; give the path of a model", quote_path(path));
  std::ranges::sort(models);
  std::string choices;
  for (const std::filesystem::path& model : models) choices += text("\n  {}", quote_path(model));
  fail<ArgumentError>("the folder {} has several models; give the path of one:{}", quote_path(path), choices);
} catch (const std::system_error& error) {
  fail<ArgumentError>("cannot read the folder {}: {}", quote_path(path), error.code().message());
}

}  // namespace pumice::cli
