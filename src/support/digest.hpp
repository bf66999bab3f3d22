// 128-bit digests of content. Two things with the same digest are taken to be the same.
#pragma once

#include <compare>
#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <string_view>

namespace pumice {

struct Digest {
  uint64_t low = 0;
  uint64_t high = 0;
  auto operator<=>(const Digest&) const = default;
};

/// XXH3, which is the same on every machine and in every release.
Digest digest_of(std::span<const std::byte> bytes);
inline Digest digest_of(std::string_view characters) {
  return digest_of(std::as_bytes(std::span(characters)));
}

/// In 32 hexadecimal digits.
std::string to_string(const Digest& digest);

}  // namespace pumice
