#pragma once

#include <cstring>
#include <span>
#include <string_view>

namespace pumice {

/// `to` must have room. In libstdc++ 12, std::ranges::copy from constant bytes goes one byte at a time.
inline void copy_bytes(std::span<const std::byte> from, std::span<std::byte> to) {
  if (!from.empty()) std::memcpy(to.data(), from.data(), from.size());
}

inline std::string_view as_characters(std::span<const std::byte> bytes) {
  return {reinterpret_cast<const char*>(bytes.data()), bytes.size()};
}

}  // namespace pumice
