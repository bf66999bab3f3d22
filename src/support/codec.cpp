#include "support/codec.hpp"

#include <bit>

#include "support/bytes.hpp"
#include "support/fail.hpp"

namespace pumice {

static_assert(std::endian::native == std::endian::little, "numbers are written as they lie in memory");

void Encoder::append(std::span<const std::byte> more) {
  bytes_.insert(bytes_.end(), more.begin(), more.end());
}

void Encoder::number(uint64_t value) { append(std::as_bytes(std::span(&value, 1))); }

void Encoder::string(std::string_view characters) {
  number(characters.size());
  append(std::as_bytes(std::span(characters)));
}

void Encoder::digest(const Digest& value) {
  number(value.low);
  number(value.high);
}

std::span<const std::byte> Decoder::take(uint64_t count) {
  require_intact(count <= rest_.size(), "a part of it ends too soon");
  const std::span<const std::byte> taken = rest_.first(count);
  rest_ = rest_.subspan(count);
  return taken;
}

uint64_t Decoder::number() {
  uint64_t value = 0;
  copy_bytes(take(sizeof value), std::as_writable_bytes(std::span(&value, 1)));
  return value;
}

size_t Decoder::below(size_t limit) {
  const uint64_t value = number();
  require_intact(value < limit, "a number in it is out of range");
  return value;
}

std::string Decoder::string() { return std::string(as_characters(take(number()))); }

Digest Decoder::digest() { return {number(), number()}; }

void require_intact(bool holds, std::string_view fault) {
  if (!holds) fail<ModelError>("the compiled file is damaged ({}); copy or compile it again", fault);
}

}  // namespace pumice
