// Bounds-checked reading and plain writing of the little-endian fields in .npy files.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "support/fail.hpp"

namespace pumice::cli {

using Bytes = std::vector<std::byte>;
using ByteView = std::span<const std::byte>;

class ByteReader {
 public:
  explicit ByteReader(ByteView bytes, uint64_t start = 0) : rest_(bytes) { take(start); }

  [[nodiscard]] ByteView rest() const { return rest_; }

  ByteView take(uint64_t count) {
    if (count > rest_.size()) fail<ArgumentError>("it is cut short; copy or save it again");
    const ByteView taken = rest_.first(count);
    rest_ = rest_.subspan(count);
    return taken;
  }

  std::string_view take_text(uint64_t count) {
    return {reinterpret_cast<const char*>(take(count).data()), count};
  }

  uint64_t take_number(size_t width) {
    const ByteView field = take(width);
    uint64_t number = 0;
    for (size_t i = 0; i < width; ++i) number |= std::to_integer<uint64_t>(field[i]) << (8 * i);
    return number;
  }

 private:
  ByteView rest_;
};

inline void append(Bytes& bytes, ByteView more) { bytes.insert(bytes.end(), more.begin(), more.end()); }

inline void append_text(Bytes& bytes, std::string_view more) {
  append(bytes, std::as_bytes(std::span(more)));
}

inline void append_number(Bytes& bytes, uint64_t number, size_t width) {
  for (size_t i = 0; i < width; ++i) bytes.push_back(static_cast<std::byte>(number >> (8 * i)));
}

}  // namespace pumice::cli
