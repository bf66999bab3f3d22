#include "support/archive.hpp"

#include <algorithm>
#include <array>
#include <random>

#include "support/bytes.hpp"
#include "support/fail.hpp"
#include "support/parallel.hpp"

namespace pumice {
namespace {

/// As in PNG, the ends of it show a transfer that took the file for text.
constexpr std::string_view kMagic = "\x89PUMICE\n";
constexpr uint64_t kFormat = 1;
constexpr size_t kHeaderBytes = 40;
constexpr size_t kAlignment = 64;
constexpr size_t kBlockBytes = 4 << 20;

/// The digest of its blocks' digests, so that all cores can share the work.
Digest checksum_of(std::span<const std::byte> body, const std::function<void()>& after_batch) {
  constexpr size_t kBlocksInBatch = 64;
  std::vector<Digest> digests((body.size() + kBlockBytes - 1) / kBlockBytes);
  for (size_t first = 0; first < digests.size(); first += kBlocksInBatch) {
    parallel_for(std::min(kBlocksInBatch, digests.size() - first), [&](size_t i) {
      const std::span<const std::byte> rest = body.subspan((first + i) * kBlockBytes);
      digests[first + i] = digest_of(rest.first(std::min(kBlockBytes, rest.size())));
    });
    if (after_batch) after_batch();
  }
  return digest_of(std::as_bytes(std::span(digests)));
}

void check_header(std::span<const std::byte> file, const std::function<void()>& after_batch) {
  require_intact(as_characters(file).starts_with(kMagic), "it was copied as text, or cut short");
  Decoder header(file.subspan(kMagic.size()));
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
  require_intact(checksum == checksum_of(file.subspan(kHeaderBytes), after_batch), "its checksum is wrong");
}

}  // namespace

bool Archive::begins(std::span<const std::byte> file) {
  return as_characters(file).substr(0, kMagic.size() + 2).find(kMagic.substr(1, 6)) !=
             std::string_view::npos &&
         file.front() !=
             std::byte{0x08};  // With which an ONNX model begins, whatever its producer is called.
}

Archive::Archive(const os::MappedFile& file, const std::function<void()>& after_batch) {
  check_header(file.bytes, after_batch);
  const std::span<const std::byte> body = file.bytes.first(file.bytes.size() - sizeof(uint64_t));
  Decoder directory(body.subspan(Decoder(file.bytes.subspan(body.size())).below(body.size() + 1)));
  while (!directory.is_at_end()) {
    const std::string name = directory.string();
    const size_t offset = directory.below(body.size() + 1);
    const size_t size = directory.below(body.size() - offset + 1);
    sections_[name] = {body.subspan(offset, size), file.owner};
  }
}

std::optional<os::MappedFile> Archive::find(const std::string& name) const {
  const auto found = sections_.find(name);
  return found == sections_.end() ? std::nullopt : std::optional(found->second);
}

std::map<std::string, os::MappedFile> Archive::under(const std::string& prefix) const {
  std::map<std::string, os::MappedFile> found;
  for (const auto& [name, section] : sections_) {
    if (name.starts_with(prefix)) found.emplace(name.substr(prefix.size()), section);
  }
  return found;
}

Encoder archive_header(std::span<const std::byte> file) {
  Encoder header;
  header.number(Decoder(std::as_bytes(std::span(kMagic))).number());
  header.number(kFormat);
  header.number(file.size());
  header.digest(checksum_of(file.subspan(std::min(kHeaderBytes, file.size())), nullptr));
  return header;
}

ArchiveWriter::ArchiveWriter(std::filesystem::path path)
    : path_(std::move(path)),
      temporary_(path_.parent_path() / text("pumice-{:08x}.part", std::random_device()())),
      file_(temporary_, std::ios::binary) {
  write(std::array<std::byte, kHeaderBytes>{});
}

ArchiveWriter::~ArchiveWriter() {
  file_.close();
  std::error_code ignored;
  std::filesystem::remove(temporary_, ignored);
}

void ArchiveWriter::add(const std::string& name, std::span<const std::byte> bytes) {
  write(std::vector<std::byte>((kAlignment - (size_ % kAlignment)) % kAlignment));
  entries_.push_back({name, size_, 0});
  append(bytes);
}

void ArchiveWriter::append(std::span<const std::byte> bytes) {
  write(bytes);
  entries_.back().size += bytes.size();
}

void ArchiveWriter::finish() try {
  Encoder directory;
  for (const auto& [name, offset, size] : entries_) {
    directory.string(name);
    directory.number(offset);
    directory.number(size);
  }
  directory.number(size_);
  write(directory.bytes());
  if (!file_.flush()) fail_to_write({errno, std::generic_category()});
  const Encoder header = archive_header(os::map_file(temporary_).bytes);
  file_.seekp(0);
  write(header.bytes());
  file_.close();
  if (!file_) fail_to_write({errno, std::generic_category()});
  std::filesystem::rename(temporary_, path_);
} catch (const std::system_error& error) {
  fail_to_write(error.code());
}

void ArchiveWriter::write(std::span<const std::byte> bytes) {
  if (!(file_ << as_characters(bytes))) fail_to_write({errno, std::generic_category()});
  size_ += bytes.size();
}

void ArchiveWriter::fail_to_write(const std::error_code& cause) const {
  fail<ArgumentError>("cannot write {}: {}; choose another path", quote(path_.string()), cause.message());
}

}  // namespace pumice
