// Plain data as bytes. A number takes eight, lowest first; a string or a list follows its length.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <span>
#include <string>
#include <vector>

#include "support/digest.hpp"

namespace pumice {

class Encoder {
 public:
  void number(uint64_t value);
  void string(std::string_view characters);
  void digest(const Digest& value);
  void append(std::span<const std::byte> more);

  template <class Items, class Write>
  void list(const Items& items, const Write& write_item) {
    number(std::size(items));
    for (const auto& item : items) write_item(item);
  }

  [[nodiscard]] std::span<const std::byte> bytes() const { return bytes_; }

 private:
  std::vector<std::byte> bytes_;
};

/// Reads what an Encoder wrote, from bytes that must outlive it. Throws ModelError for anything else.
class Decoder {
 public:
  explicit Decoder(std::span<const std::byte> bytes) : rest_(bytes) {}

  uint64_t number();
  size_t below(size_t limit);
  bool flag() { return below(2) == 1; }
  std::string string();
  Digest digest();

  template <class Read>
  auto list(const Read& read_item) {
    std::vector<std::invoke_result_t<Read>> items;
    for (uint64_t left = number(); left > 0; --left) items.push_back(read_item());
    return items;
  }

  [[nodiscard]] bool is_at_end() const { return rest_.empty(); }

 private:
  std::span<const std::byte> take(uint64_t count);
  std::span<const std::byte> rest_;
};

/// Throws the ModelError for a compiled file that fails this condition.
void require_intact(bool holds, std::string_view fault);

}  // namespace pumice
