#include "support/disk_cache.hpp"

#include <algorithm>
#include <filesystem>
#include <fstream>
#include <random>
#include <utility>
#include <vector>

#include "support/digest.hpp"
#include "support/format.hpp"

namespace pumice {
namespace {

namespace fs = std::filesystem;

/// Temporary files end in it too, so that those of a killed process are pruned in time.
constexpr std::string_view kExtension = ".pumice-cache";

fs::path entry_path(const fs::path& folder, std::string_view key) {
  return folder / text("{}{}", digest_of(key), kExtension);
}

/// A file is this line, which is always of one length, and then the contents.
std::string header_line(std::string_view key, std::string_view contents) {
  return text("pumice cache 1 {} {}\n", digest_of(key), digest_of(contents));
}

/// Not mapped, since another process may cut the file short. The size is that of the file that was
/// opened, since another process may also replace it.
std::string read_file(const fs::path& path, uint64_t max_bytes) {
  std::error_code error;
  if (!fs::is_regular_file(path, error)) return {};
  std::ifstream file(path, std::ios::binary | std::ios::ate);
  const std::streamsize size = file.tellg();
  if (size < 0 || std::cmp_greater(size, max_bytes)) return {};
  std::string bytes(size, '\0');
  return file.seekg(0).read(bytes.data(), size) ? bytes : std::string();
}

struct CacheFile {
  fs::file_time_type used;
  uintmax_t size;
  fs::path path;
};

std::vector<CacheFile> list_files(const fs::path& folder) {
  std::vector<CacheFile> files;
  std::error_code error;
  for (fs::directory_iterator entry(folder, error), end; !error && entry != end; entry.increment(error)) {
    if (entry->path().extension() != kExtension) continue;
    std::error_code vanished;
    const uintmax_t size = entry->file_size(vanished);
    if (!vanished) files.push_back({.used = entry->last_write_time(vanished), .size = size, .path = *entry});
  }
  return files;
}

}  // namespace

std::optional<std::string> DiskCache::load(std::string_view key) const {
  if (folder_.empty()) return std::nullopt;
  const fs::path path = entry_path(folder_, key);
  const std::string file = read_file(path, max_bytes_);
  const size_t contents_start = header_line({}, {}).size();
  if (file.size() < contents_start) return std::nullopt;
  std::string contents = file.substr(contents_start);
  if (!file.starts_with(header_line(key, contents))) return std::nullopt;

  std::error_code ignored;
  fs::last_write_time(path, fs::file_time_type::clock::now(), ignored);
  return contents;
}

void DiskCache::store(std::string_view key, std::string_view contents) {
  if (folder_.empty()) return;
  std::error_code error;
  fs::create_directories(folder_, error);
  std::random_device random;
  const fs::path temporary = fs::path(folder_) / text("new-{:08x}{:08x}{}", random(), random(), kExtension);
  std::ofstream file(temporary, std::ios::binary);
  file << header_line(key, contents) << contents;
  file.close();
  if (file) fs::rename(temporary, entry_path(folder_, key), error);
  if (!file || error) fs::remove(temporary, error);
  has_grown_ = true;
}

void DiskCache::prune() {
  if (!has_grown_.exchange(false)) return;
  std::vector<CacheFile> files = list_files(folder_);
  std::ranges::sort(files, std::greater(), &CacheFile::used);
  uint64_t kept_bytes = 0;
  for (const CacheFile& file : files) {
    kept_bytes += file.size;
    std::error_code ignored;
    if (kept_bytes > max_bytes_) fs::remove(file.path, ignored);
  }
}

}  // namespace pumice
