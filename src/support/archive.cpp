#include "support/archive.hpp"

#include <algorithm>
#include <array>

#include "support/bytes.hpp"
#include "support/fail.hpp"

namespace pumice {
namespace {

/// As in PNG, the ends of it show a transfer that took the file for text.
constexpr std::string_view kMagic = "\x89PUMICE\n";
constexpr uint64_t kFormat = 1;
constexpr size_t kHeaderBytes = 40;
constexpr size_t kAlignment = 64;

void check_header(const Snapshot& file) {
  const SharedBytes start = file.part(0, kHeaderBytes).read();
  require_intact(as_characters(start.bytes).starts_with(kMagic), "it was copied as text, or cut short");
  Decoder header(start.bytes.subspan(kMagic.size()));
  const uint64_t format = header.number();
  if (format > kFormat) {
    fail<UnsupportedError>(
        "the compiled file has the format {}, but this release of Pumice reads up to {}; upgrade Pumice, or "
        "compile the ONNX model again",
        format, kFormat);
  }
  require_intact(format > 0, "it has no format");
  const uint64_t size = header.number();
  require_intact(size == file.size(), text("it has {} bytes, and was written with {}", file.size(), size));
  const Digest checksum = header.digest();
  require_intact(checksum == file.part(kHeaderBytes).digest(), "its checksum is wrong");
}

}  // namespace

bool Archive::begins(const Snapshot& file) {
  const SharedBytes start = file.part(0, kMagic.size() + 2).read();
  // An ONNX model begins with 0x08, whatever its producer is called.
  return as_characters(start.bytes).find(kMagic.substr(1, 6)) != std::string_view::npos &&
         start.bytes.front() != std::byte{0x08};
}

Archive::Archive(const Snapshot& file) : file_(file) {
  check_header(file);
  const Snapshot body = file.part(0, file.size() - sizeof(uint64_t));
  const size_t directory_start = Decoder(file.part(body.size()).read().bytes).below(body.size() + 1);
  const SharedBytes listing = body.part(directory_start).read();
  for (Decoder directory(listing.bytes); !directory.is_at_end();) {
    const std::string name = directory.string();
    const size_t offset = directory.below(body.size() + 1);
    const size_t size = directory.below(body.size() - offset + 1);
    sections_[name] = body.part(offset, size);
  }
}

std::optional<Snapshot> Archive::find(const std::string& name) const {
  const auto found = sections_.find(name);
  return found == sections_.end() ? std::nullopt : std::optional(found->second);
}

std::map<std::string, Snapshot> Archive::under(const std::string& prefix) const {
  std::map<std::string, Snapshot> found;
  for (const auto& [name, section] : sections_) {
    if (name.starts_with(prefix)) found.emplace(name.substr(prefix.size()), section);
  }
  return found;
}

Encoder archive_header(const Snapshot& file) {
  Encoder header;
  header.number(Decoder(std::as_bytes(std::span(kMagic))).number());
  header.number(kFormat);
  header.number(file.size());
  header.digest(file.part(kHeaderBytes).digest());
  return header;
}

ArchiveWriter::ArchiveWriter(std::filesystem::path path) : file_(std::move(path)) {
  file_.append(std::array<std::byte, kHeaderBytes>{});
}

void ArchiveWriter::add(const std::string& name, std::span<const std::byte> bytes) {
  file_.append(std::vector<std::byte>((kAlignment - (file_.size() % kAlignment)) % kAlignment));
  entries_.push_back({name, file_.size(), 0});
  append(bytes);
}

void ArchiveWriter::add(const std::string& name, const Snapshot& bytes) {
  add(name);
  file_.append(bytes);
  entries_.back().size = bytes.size();
}

void ArchiveWriter::append(std::span<const std::byte> bytes) {
  file_.append(bytes);
  entries_.back().size += bytes.size();
}

void ArchiveWriter::finish() {
  Encoder directory;
  for (const auto& [name, offset, size] : entries_) {
    directory.string(name);
    directory.number(offset);
    directory.number(size);
  }
  directory.number(file_.size());
  file_.append(directory.bytes());
  const Encoder header = archive_header(file_.contents());
  file_.finish(header.bytes());
}

}  // namespace pumice
