#include "onnx/wire.hpp"

#include <bit>
#include <cstring>

#include "support/bytes.hpp"
#include "support/fail.hpp"

namespace pumice::onnx::wire {
namespace {

static_assert(std::endian::native == std::endian::little, "tensors are used as they lie in the file");

void require_available(uint64_t count, uint64_t available) {
  if (count <= available) return;
  fail<ModelError>(
      "it is cut short or damaged (a field needs {} bytes, but {} are left); download or export it again",
      count, available);
}

Bytes take(Bytes& rest, uint64_t count) {
  require_available(count, rest.size());
  const Bytes taken = rest.first(count);
  rest = rest.subspan(count);
  return taken;
}

[[noreturn]] void fail_malformed(std::string_view detail) {
  fail<ModelError>("it is damaged or not in ONNX's format ({}); download or export it again", detail);
}

uint64_t take_varint(Bytes& rest) {
  uint64_t value = 0;
  for (unsigned shift = 0; shift < 64; shift += 7) {
    const auto byte = static_cast<uint64_t>(take(rest, 1).front());
    value |= (byte & 0x7fU) << shift;
    if (byte < 0x80U) return value;
  }
  fail_malformed("a number is too long");
}

/// Returns the size of the payload at the start of `rest`. For a delimited field, this consumes the length
/// prefix from `rest`; it never consumes the payload itself.
uint64_t payload_size(Bytes& rest, Encoding encoding) {
  switch (encoding) {
    case Encoding::varint: {
      Bytes after = rest;
      take_varint(after);
      return rest.size() - after.size();
    }
    case Encoding::fixed64: return 8;
    case Encoding::fixed32: return 4;
    case Encoding::delimited: return take_varint(rest);
  }
  fail_malformed("a field has an unknown encoding");
}

float as_float(Bytes four) {
  float value = 0;
  std::memcpy(&value, four.data(), sizeof value);
  return value;
}

void write_varint(std::vector<std::byte>& message, uint64_t value) {
  for (; value >= 0x80U; value >>= 7U) message.push_back(static_cast<std::byte>(value | 0x80U));
  message.push_back(static_cast<std::byte>(value));
}

void write_key(std::vector<std::byte>& message, uint64_t number, Encoding encoding) {
  write_varint(message, (number << 3U) | static_cast<uint64_t>(encoding));
}

}  // namespace

Bytes Field::payload(Encoding expected) const {
  if (encoding_ != expected) fail_malformed(text("field {} has the wrong encoding", number_));
  return payload_;
}

Bytes Field::repeated_payload(Encoding element) const {
  return encoding_ == Encoding::delimited ? payload_ : payload(element);
}

int64_t Field::integer() const {
  Bytes rest = payload(Encoding::varint);
  return static_cast<int64_t>(take_varint(rest));
}

float Field::real() const { return as_float(payload(Encoding::fixed32)); }

std::string Field::string() const { return std::string(as_characters(bytes())); }

void Field::append_to(std::vector<int64_t>& integers) const {
  Bytes rest = repeated_payload(Encoding::varint);
  while (!rest.empty()) integers.push_back(static_cast<int64_t>(take_varint(rest)));
}

void Field::append_to(std::vector<float>& reals) const {
  Bytes rest = repeated_payload(Encoding::fixed32);
  while (!rest.empty()) reals.push_back(as_float(take(rest, sizeof(float))));
}

FieldHeader read_header(Bytes bytes, uint64_t available) {
  Bytes rest = bytes;
  const uint64_t key = take_varint(rest);
  if (key >> 3U == 0) fail_malformed("a field has the number 0");
  const auto encoding = static_cast<Encoding>(key & 7U);
  const uint64_t payload_bytes = payload_size(rest, encoding);
  const size_t header_bytes = bytes.size() - rest.size();
  require_available(payload_bytes, available - header_bytes);
  return {key >> 3U, encoding, header_bytes, payload_bytes};
}

Fields& Fields::operator++() {
  finished_ = rest_.empty();
  if (finished_) return *this;
  const FieldHeader header = read_header(rest_, rest_.size());
  take(rest_, header.bytes);
  current_ = Field(header.number, header.encoding, take(rest_, header.payload_bytes));
  return *this;
}

void write_integer(std::vector<std::byte>& message, uint64_t number, int64_t value) {
  write_key(message, number, Encoding::varint);
  write_varint(message, static_cast<uint64_t>(value));
}

void write_field(std::vector<std::byte>& message, const Field& field) {
  write_key(message, field.number(), field.encoding());
  if (field.encoding() == Encoding::delimited) write_varint(message, field.raw().size());
  message.insert(message.end(), field.raw().begin(), field.raw().end());
}

void write_bytes(std::vector<std::byte>& message, uint64_t number, Bytes value) {
  write_field(message, {number, Encoding::delimited, value});
}

}  // namespace pumice::onnx::wire
