#include "zip.hpp"

#define MINIZ_NO_ZLIB_COMPATIBLE_NAMES
#include <miniz.h>

#include <algorithm>

namespace pumice::cli {
namespace {

[[noreturn]] void damaged() { fail<ArgumentError>("the archive is damaged; copy or save it again"); }

struct ZipArchive : mz_zip_archive {
  ZipArchive() : mz_zip_archive{} {}
  explicit ZipArchive(ByteView file) : ZipArchive() {
    if (!mz_zip_reader_init_mem(this, file.data(), file.size(), 0))
      fail<ArgumentError>("it is cut short, or is not a .npz file; save it again with numpy.savez");
  }
  ZipArchive(const ZipArchive&) = delete;
  ZipArchive& operator=(const ZipArchive&) = delete;
  ~ZipArchive() { mz_zip_end(this); }

  mz_zip_archive_file_stat entry(mz_uint index) {
    mz_zip_archive_file_stat found{};
    if (!mz_zip_reader_file_stat(this, index, &found)) damaged();
    return found;
  }
};

ZipMember extract(ZipArchive& archive, const mz_zip_archive_file_stat& entry) {
  // The entry's own copy of the name is cut at 511 bytes.
  std::string name(mz_zip_reader_get_filename(&archive, entry.m_file_index, nullptr, 0), '\0');
  name.resize(mz_zip_reader_get_filename(&archive, entry.m_file_index, name.data(), name.size()) - 1);
  if (!entry.m_is_supported)
    fail<ArgumentError>("{} is encrypted, or not compressed with deflate; use numpy.savez", quote(name));
  constexpr uint64_t kBestDeflateRatio = 1032;
  if (entry.m_uncomp_size / kBestDeflateRatio > entry.m_comp_size) damaged();
  Bytes contents(entry.m_uncomp_size);
  if (!mz_zip_reader_extract_to_mem(&archive, entry.m_file_index, contents.data(), contents.size(), 0))
    damaged();
  return {std::move(name), std::move(contents)};
}

size_t write_into_bytes(void* bytes, mz_uint64 offset, const void* data, size_t size) noexcept {
  Bytes& file = *static_cast<Bytes*>(bytes);
  try {
    file.resize(std::max<size_t>(file.size(), offset + size));
  } catch (const std::bad_alloc&) {
    return 0;
  }
  std::copy_n(static_cast<const std::byte*>(data), size, file.begin() + offset);
  return size;
}

/// miniz refuses a name that starts with a slash, as PyTorch's names for tensors do. Such a member is added
/// under another first letter, and this puts the slash back in its local header and its directory entry.
void restore_leading_slashes(Bytes& file, const std::vector<ZipMember>& members) {
  constexpr size_t kNameInLocalHeader = 30;
  constexpr size_t kNameInDirectoryEntry = 46;
  ZipArchive archive(file);
  for (mz_uint index = 0; index < members.size(); ++index) {
    if (!members[index].name.starts_with('/')) continue;
    const mz_zip_archive_file_stat entry = archive.entry(index);
    file.at(entry.m_local_header_ofs + kNameInLocalHeader) = std::byte{'/'};
    file.at(archive.m_central_directory_file_ofs + entry.m_central_dir_ofs + kNameInDirectoryEntry) =
        std::byte{'/'};
  }
}

}  // namespace

std::vector<ZipMember> parse_zip(ByteView file) {
  ZipArchive archive(file);
  std::vector<ZipMember> members;
  uint64_t unclaimed = file.size();
  for (mz_uint index = 0; index < mz_zip_reader_get_num_files(&archive); ++index) {
    const mz_zip_archive_file_stat entry = archive.entry(index);
    // Members that share their bytes could expand a small file without bound.
    if (entry.m_comp_size > unclaimed) damaged();
    unclaimed -= entry.m_comp_size;
    members.push_back(extract(archive, entry));
  }
  return members;
}

Bytes serialize_zip(const std::vector<ZipMember>& members) {
  Bytes file;
  ZipArchive archive;
  archive.m_pWrite = write_into_bytes;
  archive.m_pIO_opaque = &file;
  const auto check = [&](mz_bool succeeded) {
    if (succeeded) return;
    fail<ArgumentError>("the outputs do not fit in a .npz file ({}); write .npy files",
                        mz_zip_get_error_string(mz_zip_get_last_error(&archive)));
  };
  check(mz_zip_writer_init(&archive, 0));
  MZ_TIME_T modified = 315'662'400;  // 2 January 1980. With a fixed time, equal outputs give equal files.
  for (const auto& [name, contents] : members) {
    const std::string accepted = name.starts_with('/') ? "_" + name.substr(1) : name;
    check(mz_zip_writer_add_mem_ex_v2(&archive, accepted.c_str(), contents.data(), contents.size(), nullptr,
                                      0, MZ_NO_COMPRESSION, 0, 0, &modified, nullptr, 0, nullptr, 0));
  }
  check(mz_zip_writer_finalize_archive(&archive));
  restore_leading_slashes(file, members);
  return file;
}

}  // namespace pumice::cli
