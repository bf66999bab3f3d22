// The container of a .pumice file: named sections of bytes, under one version and checksum. Users keep these
// files, so the layout in docs/compiling.md must be read for good.
#pragma once

#include <fstream>
#include <functional>
#include <map>

#include "support/codec.hpp"
#include "support/os.hpp"

namespace pumice {

class Archive {
 public:
  static bool begins(std::span<const std::byte> file);

  /// Reads all of the file, and calls `after_batch`, if given, every so many megabytes. Throws ModelError if
  /// it is damaged, and UnsupportedError if it is of a later format.
  explicit Archive(const os::MappedFile& file, const std::function<void()>& after_batch = nullptr);

  [[nodiscard]] std::optional<os::MappedFile> find(const std::string& name) const;
  /// The sections whose names begin with `prefix`, by the rest of their names.
  [[nodiscard]] std::map<std::string, os::MappedFile> under(const std::string& prefix) const;

 private:
  std::map<std::string, os::MappedFile> sections_;
};

/// Writes beside `path`, and replaces what is there only in `finish`. Throws ArgumentError if it cannot
/// write.
class ArchiveWriter {
 public:
  explicit ArchiveWriter(std::filesystem::path path);
  ArchiveWriter(const ArchiveWriter&) = delete;
  ArchiveWriter& operator=(const ArchiveWriter&) = delete;
  ~ArchiveWriter();

  /// Begins a section, which `append` may continue.
  void add(const std::string& name, std::span<const std::byte> bytes = {});
  void add(const std::string& name, std::string_view characters) {
    add(name, std::as_bytes(std::span(characters)));
  }
  void append(std::span<const std::byte> bytes);
  void finish();

 private:
  struct Entry {
    std::string name;
    uint64_t offset;
    uint64_t size;
  };

  void write(std::span<const std::byte> bytes);
  [[noreturn]] void fail_to_write(const std::error_code& cause) const;

  std::filesystem::path path_;
  std::filesystem::path temporary_;
  std::ofstream file_;
  uint64_t size_ = 0;
  std::vector<Entry> entries_;
};

/// The header that makes `file` whole, whatever its first bytes are now.
Encoder archive_header(std::span<const std::byte> file);

}  // namespace pumice
