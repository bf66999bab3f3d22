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

/// One field of a protobuf message. Each typed accessor throws ModelError if the field has another encoding.
class Field {
 public:
  Field(uint64_t number, Encoding encoding, Bytes payload)
      : number_(number), encoding_(encoding), payload_(payload) {}

  [[nodiscard]] uint64_t number() const { return number_; }
  [[nodiscard]] Encoding encoding() const { return encoding_; }
  /// The bytes of the payload, whatever the field's encoding.
  [[nodiscard]] Bytes raw() const { return payload_; }
  [[nodiscard]] int64_t integer() const;
  [[nodiscard]] float real() const;
  /// A nested message, or a string of bytes.
  [[nodiscard]] Bytes bytes() const { return payload(Encoding::delimited); }
  [[nodiscard]] std::string string() const;

  // `append_to` adds this field's elements to a list. It accepts both the packed and the unpacked encoding of
  // a repeated field, and must be called for each occurrence of the field in the message.
  void append_to(std::vector<int64_t>& integers) const;
  void append_to(std::vector<float>& reals) const;
  /// The encoded, little-endian elements in this occurrence of a repeated field, whether it is packed or
  /// holds a single element of the encoding `element`.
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

/// The part of a protobuf field that precedes its payload: the key, and for a delimited field the length.
struct FieldHeader {
  uint64_t number;
  Encoding encoding;
  size_t bytes;
  uint64_t payload_bytes;
};

/// The largest size of a field's header: a key and a length, which are varints of up to ten bytes each.
inline constexpr size_t kMostHeaderBytes = 20;

/// Reads the header of the field at the start of `bytes`, which need not include the field's payload.
/// `available` is the number of bytes from there to the end of the message, which the field must fit into.
FieldHeader read_header(Bytes bytes, uint64_t available);

void write_field(std::vector<std::byte>& message, const Field& field);
void write_integer(std::vector<std::byte>& message, uint64_t number, int64_t value);
void write_bytes(std::vector<std::byte>& message, uint64_t number, Bytes value);

}  // namespace pumice::onnx::wire
