#include "support/digest.hpp"

#define XXH_INLINE_ALL
#include <xxhash.h>

#include "support/format.hpp"

namespace pumice {

Digest digest_of(std::span<const std::byte> bytes) {
  const XXH128_hash_t hash = XXH3_128bits(bytes.data(), bytes.size());
  return {.low = hash.low64, .high = hash.high64};
}

std::string to_string(const Digest& digest) { return text("{:016x}{:016x}", digest.high, digest.low); }

}  // namespace pumice
