// The contents of a file as they were when it was opened, whatever happens to the file afterwards.
#pragma once

#include <filesystem>
#include <functional>
#include <memory>
#include <vector>

#include "support/digest.hpp"

namespace pumice {

/// Bytes in memory that stay valid while `owner`, or a copy of it, lives.
struct SharedBytes {
  std::span<const std::byte> bytes;
  std::shared_ptr<const void> owner{};
};

SharedBytes share(std::vector<std::byte> bytes);

/// An immutable range of bytes. It is cheap to copy, and any number of threads may read it.
///
/// A snapshot is either held in memory or streamed. A streamed one keeps its file open, with a digest of each
/// block, and reads from the file on demand. If a block has changed by then, the read throws ModelError.
class Snapshot {
 public:
  Snapshot() = default;
  Snapshot(SharedBytes in_memory) : memory_(std::move(in_memory)), size_(memory_.bytes.size()) {}

  /// A file of more than `most_in_memory` bytes is streamed. Throws std::system_error if the file cannot be
  /// read, and ModelError if it is being written.
  static Snapshot of_file(const std::filesystem::path& path, uint64_t most_in_memory = UINT64_MAX);

  [[nodiscard]] uint64_t size() const { return size_; }
  [[nodiscard]] bool is_streamed() const { return file_ != nullptr; }
  /// The part ends with the snapshot at the latest.
  [[nodiscard]] Snapshot part(uint64_t offset, uint64_t size = UINT64_MAX) const;

  [[nodiscard]] SharedBytes read() const;

  /// Chunks bound the memory for going through a streamed snapshot. All but the last have 4 MiB.
  [[nodiscard]] size_t chunk_count() const;
  [[nodiscard]] SharedBytes read_chunk(size_t index) const;
  /// The digest of its chunks' digests, so that all cores can share the work. Compiled files store it.
  [[nodiscard]] Digest digest() const;

 private:
  class StreamedFile;

  SharedBytes memory_;
  std::shared_ptr<const StreamedFile> file_;
  /// Within `file_`.
  uint64_t offset_ = 0;
  uint64_t size_ = 0;
};

/// Throws as `Snapshot::of_file` does.
inline SharedBytes read_file(const std::filesystem::path& path) { return Snapshot::of_file(path).read(); }

}  // namespace pumice
