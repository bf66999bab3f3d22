// Takes any bytes as a file in the cache folder. No fuzzer finds a checksum, so they are also given, with a
// right one, to what reads an entry: the tuning's parser, and the reflection of SPIR-V.
#include <cstdlib>
#include <cstring>
#include <filesystem>
#include <fstream>
#include <pumice/error.hpp>
#include <random>

#include "runtime/tuning_file.hpp"
#include "support/disk_cache.hpp"
#include "vk/reflection.hpp"

namespace pumice {
namespace {

namespace fs = std::filesystem;

class Entry {
 public:
  Entry() {
    cache_.store("key", "contents");
    file_ = *fs::directory_iterator(folder_);
  }
  Entry(const Entry&) = delete;
  Entry& operator=(const Entry&) = delete;
  ~Entry() {
    std::error_code ignored;
    fs::remove_all(folder_, ignored);
  }

  void overwrite_and_load(std::string_view bytes) {
    std::ofstream(file_, std::ios::binary) << bytes;
    if (cache_.load("key").value_or("contents") != "contents") std::abort();
    cache_.store("key", bytes);
    if (cache_.load("key") != bytes) std::abort();
  }

 private:
  fs::path folder_ = fs::temp_directory_path() / ("pumice-fuzz-" + std::to_string(std::random_device()()));
  DiskCache cache_{folder_.string(), 1 << 20};
  fs::path file_;
};

void read_spirv(std::string_view bytes) {
  std::vector<uint32_t> words(bytes.size() / sizeof(uint32_t));
  if (!words.empty()) std::memcpy(words.data(), bytes.data(), words.size() * sizeof(uint32_t));
  try {
    check_fits(vk::detail::reflect(words, "fuzzed"), {}, "fuzzed");
  } catch (const InternalError&) {
    throw;
  } catch (const Error&) {
    return;
  }
}

}  // namespace
}  // namespace pumice

// NOLINTNEXTLINE(readability-identifier-naming): libFuzzer's name
extern "C" int LLVMFuzzerTestOneInput(const char* data, size_t size) {
  static pumice::Entry entry;
  entry.overwrite_and_load({data, size});
  pumice::runtime::parse_tuning({data, size});
  pumice::read_spirv({data, size});
  return 0;
}
