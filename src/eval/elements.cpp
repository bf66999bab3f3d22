#include "eval/elements.hpp"

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>
#include <limits>

#include "support/element_type.hpp"
#include "support/float_format.hpp"
#include "support/quick_floats.hpp"

namespace pumice::eval {
namespace {

using expr::Scalar;

// A codec reads single elements of one type, and writes runs of them. The common types each have a fast codec
// of their own, and `GeneralCodec` handles the rest.

template <class T>
T read_as(const std::byte* bytes, uint64_t position) {
  T element;
  std::memcpy(&element, bytes + (position * sizeof element), sizeof element);
  return element;
}

/// Stores `encode` of each element.
template <class Encode>
void write_as(std::span<std::byte> bytes, int64_t start, std::span<const Scalar> elements, Encode encode) {
  for (size_t i = 0; i < elements.size(); ++i) {
    const auto element = encode(elements[i]);
    std::memcpy(&bytes[(start + i) * sizeof element], &element, sizeof element);
  }
}

bool any_exceeds(std::span<const Scalar> elements, double limit) {
  LimitCheck check(limit);
  for (const Scalar& element : elements) check.take(element.real);
  return check.is_exceeded();
}

struct GeneralCodec {
  [[nodiscard]] Scalar read(const Value& tensor, const std::byte* /*bytes*/, uint64_t position) const {
    const uint64_t bits = element_bits(tensor, static_cast<int64_t>(position));
    return is_float(type) ? Scalar{.real = decode_float(type, bits)}
                          : Scalar{.integer = decode_integer(type, bits)};
  }
  void write(std::span<std::byte> bytes, int64_t start, std::span<const Scalar> elements) const {
    for (const Scalar scalar : elements)
      set_element_bits(type, bytes, start++,
                       is_float(type) ? encode_float(type, scalar.real) : scalar.integer);
  }

  ElementType type;
};

template <class T>
struct IntegerCodec {
  static Scalar read(const Value& /*tensor*/, const std::byte* bytes, uint64_t position) {
    return {.integer = static_cast<int64_t>(read_as<T>(bytes, position))};
  }
  static void write(std::span<std::byte> bytes, int64_t start, std::span<const Scalar> elements) {
    write_as(bytes, start, elements, [](const Scalar& scalar) { return static_cast<T>(scalar.integer); });
  }
};

/// Converts float32 with plain C++ casts. Only a NaN needs the slower general conversion, because a cast
/// could change its bits.
struct Float32Codec {
  static Scalar read(const Value& /*tensor*/, const std::byte* bytes, uint64_t position) {
    const auto element = read_as<float>(bytes, position);
    if (std::isnan(element)) [[unlikely]]
      return {.real = decode_float(ElementType::float32, read_as<uint32_t>(bytes, position))};
    return {.real = element};
  }
  static void write(std::span<std::byte> bytes, int64_t start, std::span<const Scalar> elements) {
    if (any_exceeds(elements, std::numeric_limits<double>::infinity())) {
      return write_as(bytes, start, elements, [](const Scalar& scalar) {
        return static_cast<uint32_t>(encode_float(ElementType::float32, scalar.real));
      });
    }
    write_as(bytes, start, elements, [](const Scalar& scalar) { return static_cast<float>(scalar.real); });
  }
};

struct Float64Codec {
  static Scalar read(const Value& /*tensor*/, const std::byte* bytes, uint64_t position) {
    return {.real = read_as<double>(bytes, position)};
  }
  static void write(std::span<std::byte> bytes, int64_t start, std::span<const Scalar> elements) {
    write_as(bytes, start, elements, [](const Scalar& scalar) { return scalar.real; });
  }
};

/// Packing weights converts millions of values, so the usual ones are converted inline.
struct Float16Codec {
  static Scalar read(const Value& /*tensor*/, const std::byte* bytes, uint64_t position) {
    constexpr uint64_t kRebias = uint64_t{1023 - 15} << 52U;
    const uint64_t bits = read_as<uint16_t>(bytes, position);
    const uint64_t size = bits & 0x7fffU;
    if (size < 0x400 || size >= 0x7c00) return {.real = decode_float(ElementType::float16, bits)};
    return {.real = std::bit_cast<double>(((bits ^ size) << 48U) | ((size << 42U) + kRebias))};
  }
  static void write(std::span<std::byte> bytes, int64_t start, std::span<const Scalar> elements) {
    if (any_exceeds(elements, kLargestHalf))
      return GeneralCodec{ElementType::float16}.write(bytes, start, elements);
    write_as(bytes, start, elements, [](const Scalar& scalar) { return NearestHalf(scalar.real).bits(); });
  }
};

template <class Action>
void with_codec(ElementType type, const Action& action) {
  switch (type) {
    case ElementType::float16: return action(Float16Codec());
    case ElementType::float32: return action(Float32Codec());
    case ElementType::float64: return action(Float64Codec());
    case ElementType::int8: return action(IntegerCodec<int8_t>());
    case ElementType::int16: return action(IntegerCodec<int16_t>());
    case ElementType::int32: return action(IntegerCodec<int32_t>());
    case ElementType::int64: return action(IntegerCodec<int64_t>());
    case ElementType::uint8: return action(IntegerCodec<uint8_t>());
    default: return action(GeneralCodec{type});
  }
}

template <class Codec>
void gather_with(Codec codec, const Value& tensor, uint64_t base, const Scalar* offsets, uint64_t last,
                 std::span<Scalar> results) {
  const std::byte* bytes = tensor.bytes().data();
  for (size_t index = 0; index < results.size(); ++index) {
    // In unsigned arithmetic a negative position wraps to a huge one, so `min` clamps it too.
    const uint64_t position = base + static_cast<uint64_t>(offsets[index].integer);
    results[index] = codec.read(tensor, bytes, std::min(position, last));
  }
}

}  // namespace

void gather(const Value& tensor, int64_t base, const Scalar* offsets, std::span<Scalar> results) {
  if (tensor.bytes().empty()) {
    std::ranges::fill(results, Scalar{});
    return;
  }
  // The last position that may be read. For types narrower than a byte this counts the unused bits of the
  // last byte as elements, which is harmless: a load out of range may give any value.
  const uint64_t last = (tensor.bytes().size() * 8 / bit_size(tensor.type())) - 1;
  with_codec(tensor.type(), [&](auto codec) { gather_with(codec, tensor, base, offsets, last, results); });
}

void gather_consecutive(const Value& tensor, int64_t base, const Scalar* offsets, std::span<Scalar> results) {
  const uint64_t first = static_cast<uint64_t>(base) + static_cast<uint64_t>(offsets->integer);
  const uint64_t size = tensor.bytes().size() / sizeof(float);
  if (tensor.type() == ElementType::float32 && first < size && results.size() <= size - first) {
    const std::byte* bytes = tensor.bytes().data();
    LimitCheck check(std::numeric_limits<double>::infinity());
    for (size_t i = 0; i < results.size(); ++i) {
      const double element = read_as<float>(bytes, first + i);
      check.take(element);
      results[i].real = element;
    }
    if (!check.is_exceeded()) return;
  }
  gather(tensor, base, offsets, results);
}

TensorWriter::TensorWriter(ElementType type, std::vector<int64_t> shape)
    : type_(type), shape_(std::move(shape)), bytes_(byte_count(type, element_count(shape_))) {}

void TensorWriter::write(int64_t start, std::span<const Scalar> elements) {
  with_codec(type_, [&](auto codec) { codec.write(bytes_, start, elements); });
}

Value TensorWriter::finish() && { return adopt_bytes(type_, std::move(shape_), std::move(bytes_)); }

}  // namespace pumice::eval
