// 128-bit digests of content. Two things with the same digest are taken to be the same.
#pragma once

#include <compare>
#include <cstddef>
#include <cstdint>
#include <span>

namespace pumice {

struct Digest {
  uint64_t low = 0;
  uint64_t high = 0;
  auto operator<=>(const Digest&) const = default;
};

/// XXH3, which is the same on every machine and in every release.
Digest digest_of(std::span<const std::byte> bytes);

}  // namespace pumice
