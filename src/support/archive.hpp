// The container of a .pumice file: named sections of bytes, under one version and checksum. Users keep these
// files, so the layout in docs/compiling.md must be read for good.
#pragma once

#include <map>
#include <optional>

#include "support/codec.hpp"
#include "support/output_file.hpp"

namespace pumice {

class Archive {
 public:
  static bool begins(const Snapshot& file);

  /// Reads all of the file. Throws ModelError if it is damaged, and UnsupportedError if it is of a later
  /// format.
  explicit Archive(const Snapshot& file);

  [[nodiscard]] const Snapshot& file() const { return file_; }
  [[nodiscard]] std::optional<Snapshot> find(const std::string& name) const;
  /// The sections whose names begin with `prefix`, by the rest of their names.
  [[nodiscard]] std::map<std::string, Snapshot> under(const std::string& prefix) const;

 private:
  Snapshot file_;
  std::map<std::string, Snapshot> sections_;
};

/// See OutputFile for what happens to `path`.
class ArchiveWriter {
 public:
  explicit ArchiveWriter(std::filesystem::path path);

  /// Begins a section, which `append` may continue.
  void add(const std::string& name, std::span<const std::byte> bytes = {});
  void add(const std::string& name, std::string_view characters) {
    add(name, std::as_bytes(std::span(characters)));
  }
  void add(const std::string& name, const Snapshot& bytes);
  void append(std::span<const std::byte> bytes);
  void finish();

 private:
  struct Entry {
    std::string name;
    uint64_t offset;
    uint64_t size;
  };

  OutputFile file_;
  std::vector<Entry> entries_;
};

/// The header that makes `file` whole, whatever its first bytes are now.
Encoder archive_header(const Snapshot& file);

}  // namespace pumice
