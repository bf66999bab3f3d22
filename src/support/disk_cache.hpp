#pragma once

#include <atomic>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

namespace pumice {

/// Byte strings by key, a file each, safe among threads and processes. A file holds digests of its key and
/// contents, so a damaged or foreign one is a miss. A folder that cannot be used only causes misses.
class DiskCache {
 public:
  /// With an empty `folder` nothing is stored. Files in it that the cache did not write are left alone.
  DiskCache(std::string folder, uint64_t max_bytes) : folder_(std::move(folder)), max_bytes_(max_bytes) {}

  [[nodiscard]] std::optional<std::string> load(std::string_view key) const;
  void store(std::string_view key, std::string_view contents);

  /// If anything was stored since the last call, removes the least recently used files down to the bound.
  /// It lists the folder, so call it once after a batch of stores.
  void prune();

 private:
  std::string folder_;
  uint64_t max_bytes_;
  std::atomic<bool> has_grown_ = false;
};

}  // namespace pumice
