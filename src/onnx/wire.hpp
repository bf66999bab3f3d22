// Protocol Buffers' wire format. Reading checks every bound, copies nothing, and throws ModelError.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <vector>

namespace pumice::onnx::wire {

using Bytes = std::span<const std::byte>;

enum class Encoding : uint8_t { varint = 0, fixed64 = 1, delimited = 2, fixed32 = 5 };

/// One field of a message. An accessor throws if the field is encoded as something else.
class Field {
 public:
  Field(uint64_t number, Encoding encoding, Bytes payload)
      : number_(number), encoding_(encoding), payload_(payload) {}

  [[nodiscard]] uint64_t number() const { return number_; }
  [[nodiscard]] Encoding encoding() const { return encoding_; }
  /// Whatever the encoding.
  [[nodiscard]] Bytes raw() const { return payload_; }
  [[nodiscard]] int64_t integer() const;
  [[nodiscard]] float real() const;
  /// A nested message, or a string of bytes.
  [[nodiscard]] Bytes bytes() const { return payload(Encoding::delimited); }
  [[nodiscard]] std::string string() const;

  // A repeated field may be packed or not, and may come in several pieces.
  void append_to(std::vector<int64_t>& integers) const;
  void append_to(std::vector<float>& reals) const;
  /// The little-endian bytes of this piece of a repeated field.
  [[nodiscard]] Bytes repeated_payload(Encoding element) const;

 private:
  [[nodiscard]] Bytes payload(Encoding expected) const;

  uint64_t number_;
  Encoding encoding_;
  Bytes payload_;
};

/// The fields of a message, in the file's order: `for (const Field& field : Fields(message))`.
class Fields {
 public:
  struct End {};

  explicit Fields(Bytes message) : rest_(message) { ++*this; }

  [[nodiscard]] Fields begin() const { return *this; }
  [[nodiscard]] static End end() { return {}; }
  const Field& operator*() const { return current_; }
  Fields& operator++();
  bool operator==(End /*end*/) const { return finished_; }

 private:
  Bytes rest_;
  Field current_{0, Encoding::varint, {}};
  bool finished_ = false;
};

/// What precedes a field's payload.
struct FieldHeader {
  uint64_t number;
  Encoding encoding;
  size_t bytes;
  uint64_t payload_bytes;
};

/// Two numbers of ten bytes each.
inline constexpr size_t kMostHeaderBytes = 20;

/// Of the field at the start of `bytes`, which need not hold its payload. `available` counts the bytes from
/// there to the end of the message.
FieldHeader read_header(Bytes bytes, uint64_t available);

void write_field(std::vector<std::byte>& message, const Field& field);
void write_integer(std::vector<std::byte>& message, uint64_t number, int64_t value);
void write_bytes(std::vector<std::byte>& message, uint64_t number, Bytes value);

}  // namespace pumice::onnx::wire
