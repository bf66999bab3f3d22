#include "zip.hpp"

#define ZLIB_CONST
#include <zlib.h>

#include <algorithm>
#include <memory>

namespace pumice::cli {
namespace {

constexpr uint32_t kLocalHeader = 0x04034b50;
constexpr uint32_t kDirectoryEntry = 0x02014b50;
constexpr uint32_t kDirectoryEnd = 0x06054b50;
constexpr uint32_t kDirectoryEnd64 = 0x06064b50;
constexpr uint32_t kLocator64 = 0x07064b50;
constexpr size_t kDirectoryEndSize = 22;
constexpr size_t kLocator64Size = 20;
/// A 32-bit field with this value has its real one in the entry's zip64 field.
constexpr uint64_t kSeeZip64 = 0xffffffff;
constexpr uint64_t kStored = 0;
constexpr uint64_t kDeflated = 8;
constexpr uint64_t kBestDeflateRatio = 1032;

[[noreturn]] void damaged() { fail<ArgumentError>("the archive is damaged; copy or save it again"); }

uint64_t checksum(ByteView bytes) {
  return crc32_z(0, reinterpret_cast<const Bytef*>(bytes.data()), bytes.size());
}

void expect(ByteReader& reader, uint32_t signature) {
  if (reader.take_number(4) != signature) damaged();
}

size_t find_directory_end(ByteView file) {
  // A comment of up to 64 KiB may follow it.
  for (size_t back = kDirectoryEndSize; back <= std::min(file.size(), kDirectoryEndSize + UINT16_MAX);
       ++back) {
    if (ByteReader(file.last(back)).take_number(4) == kDirectoryEnd) return file.size() - back;
  }
  fail<ArgumentError>("it is cut short, or is not a .npz file; save it again with numpy.savez");
}

ByteView find_directory(ByteView file) {
  const size_t end = find_directory_end(file);
  ByteReader record(file, end + 12);
  size_t width = 4;
  ByteReader locator(file, end - std::min(end, kLocator64Size));
  if (locator.take_number(4) == kLocator64) {
    locator.take(4);
    record = ByteReader(file, locator.take_number(8));
    expect(record, kDirectoryEnd64);
    record.take(36);  // Versions, disks and counts.
    width = 8;
  }
  const uint64_t size = record.take_number(width);
  return ByteReader(file, record.take_number(width)).take(size);
}

struct Entry {
  std::string name;
  uint64_t method = 0;
  uint64_t checksum = 0;
  uint64_t stored_size = 0;
  uint64_t size = 0;
  uint64_t offset = 0;
};

void apply_zip64_field(ByteReader extras, Entry& entry) {
  while (!extras.rest().empty()) {
    const bool is_zip64 = extras.take_number(2) == 1;
    ByteReader field(extras.take(extras.take_number(2)));
    for (uint64_t* number : {&entry.size, &entry.stored_size, &entry.offset}) {
      if (is_zip64 && *number == kSeeZip64) *number = field.take_number(8);
    }
  }
}

Entry read_entry(ByteReader& directory) {
  Entry entry;
  expect(directory, kDirectoryEntry);
  directory.take(6);  // Versions and flags.
  entry.method = directory.take_number(2);
  directory.take(4);  // Time and date.
  entry.checksum = directory.take_number(4);
  entry.stored_size = directory.take_number(4);
  entry.size = directory.take_number(4);
  const uint64_t name_length = directory.take_number(2);
  const uint64_t extras_length = directory.take_number(2);
  const uint64_t comment_length = directory.take_number(2);
  directory.take(8);  // Disk and attributes.
  entry.offset = directory.take_number(4);
  entry.name = directory.take_text(name_length);
  apply_zip64_field(ByteReader(directory.take(extras_length)), entry);
  directory.take(comment_length);
  return entry;
}

Bytes inflate_all(ByteView stored, uint64_t size) {
  if (size / kBestDeflateRatio > stored.size()) damaged();
  Bytes contents(size + 1);  // zlib refuses a null buffer, which an empty one would be.
  z_stream stream{.next_in = reinterpret_cast<const Bytef*>(stored.data()),
                  .next_out = reinterpret_cast<Bytef*>(contents.data())};
  if (inflateInit2(&stream, -MAX_WBITS) != Z_OK) throw std::bad_alloc();
  const std::unique_ptr<z_stream, decltype(&inflateEnd)> cleanup(&stream, inflateEnd);
  int status = Z_OK;
  while (status == Z_OK) {
    stream.avail_in = std::min<uint64_t>(stored.size() - stream.total_in, UINT32_MAX);
    stream.avail_out = std::min<uint64_t>(contents.size() - stream.total_out, UINT32_MAX);
    status = inflate(&stream, Z_NO_FLUSH);
  }
  if (status != Z_STREAM_END || stream.total_out != size) damaged();
  contents.pop_back();
  return contents;
}

Bytes extract(ByteView file, const Entry& entry) {
  if (entry.method != kStored && entry.method != kDeflated) {
    fail<ArgumentError>("{} is not compressed with deflate; use numpy.savez_compressed", quote(entry.name));
  }
  ByteReader reader(file, entry.offset);
  expect(reader, kLocalHeader);
  reader.take(22);  // What the directory also says.
  const uint64_t name_length = reader.take_number(2);
  reader.take(name_length + reader.take_number(2));
  const ByteView stored = reader.take(entry.stored_size);
  Bytes contents =
      entry.method == kStored ? Bytes(stored.begin(), stored.end()) : inflate_all(stored, entry.size);
  if (checksum(contents) != entry.checksum) damaged();
  return contents;
}

/// The fields that a member's local header and its directory entry have in common.
Bytes common_fields(const ZipMember& member) {
  Bytes fields;
  append_number(fields, /*version needed*/ 20, 2);
  append_number(fields, /*the name is UTF-8*/ 0x800, 2);
  append_number(fields, kStored, 2);
  append_number(fields, /*the start of 1980*/ 0x00210000, 4);
  append_number(fields, checksum(member.contents), 4);
  append_number(fields, member.contents.size(), 4);
  append_number(fields, member.contents.size(), 4);
  append_number(fields, member.name.size(), 2);
  append_number(fields, /*length of extras*/ 0, 2);
  return fields;
}

}  // namespace

std::vector<ZipMember> parse_zip(ByteView file) {
  std::vector<ZipMember> members;
  uint64_t unclaimed = file.size();
  for (ByteReader directory(find_directory(file)); !directory.rest().empty();) {
    const Entry entry = read_entry(directory);
    // Members that share their bytes could expand a small file without bound.
    if (entry.stored_size > unclaimed) damaged();
    unclaimed -= entry.stored_size;
    members.push_back({entry.name, extract(file, entry)});
  }
  return members;
}

Bytes serialize_zip(const std::vector<ZipMember>& members) {
  Bytes file;
  Bytes directory;
  for (const ZipMember& member : members) {
    if (member.name.size() > UINT16_MAX) fail<ArgumentError>("a name is too long for .npz; write .npy files");
    const Bytes fields = common_fields(member);
    append_number(directory, kDirectoryEntry, 4);
    append_number(directory, /*version made by*/ 20, 2);
    append(directory, fields);
    directory.resize(directory.size() + 10);  // No comment, disk or attributes.
    append_number(directory, file.size(), 4);
    append_text(directory, member.name);

    append_number(file, kLocalHeader, 4);
    append(file, fields);
    append_text(file, member.name);
    append(file, member.contents);
  }
  const size_t directory_offset = file.size();
  append(file, directory);
  if (file.size() >= kSeeZip64 || members.size() >= UINT16_MAX) {
    fail<ArgumentError>("the outputs are too large for .npz; write .npy files");
  }
  append_number(file, kDirectoryEnd, 4);
  append_number(file, /*disks*/ 0, 4);
  append_number(file, members.size(), 2);
  append_number(file, members.size(), 2);
  append_number(file, directory.size(), 4);
  append_number(file, directory_offset, 4);
  append_number(file, /*length of comment*/ 0, 2);
  return file;
}

}  // namespace pumice::cli
