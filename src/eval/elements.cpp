#include "eval/elements.hpp"

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>

#include "support/element_type.hpp"
#include "support/float_format.hpp"

namespace pumice::eval {
namespace {

using expr::Scalar;

// A codec reads and writes single elements of one type. The common types each have a fast codec of their own,
// and `GeneralCodec` handles the rest.

template <class T>
T read_as(const Value& tensor, uint64_t position) {
  T element;
  std::memcpy(&element, &tensor.bytes()[position * sizeof element], sizeof element);
  return element;
}

template <class T>
void write_as(std::span<std::byte> bytes, int64_t position, T element) {
  std::memcpy(&bytes[position * sizeof element], &element, sizeof element);
}

template <class T>
struct IntegerCodec {
  static Scalar read(const Value& tensor, uint64_t position) {
    return {.integer = static_cast<int64_t>(read_as<T>(tensor, position))};
  }
  static void write(std::span<std::byte> bytes, int64_t position, Scalar scalar) {
    write_as(bytes, position, static_cast<T>(scalar.integer));
  }
};

/// Converts float32 with plain C++ casts. Only a NaN takes the slower general conversion, because a cast
/// could change its bits.
struct Float32Codec {
  static Scalar read(const Value& tensor, uint64_t position) {
    const auto element = read_as<float>(tensor, position);
    return {.real =
                std::isnan(element) ? element_as_double(tensor, static_cast<int64_t>(position)) : element};
  }
  static void write(std::span<std::byte> bytes, int64_t position, Scalar scalar) {
    write_as<uint32_t>(bytes, position,
                       std::isnan(scalar.real) ? encode_float(ElementType::float32, scalar.real)
                                               : std::bit_cast<uint32_t>(static_cast<float>(scalar.real)));
  }
};

struct Float64Codec {
  static Scalar read(const Value& tensor, uint64_t position) {
    return {.real = read_as<double>(tensor, position)};
  }
  static void write(std::span<std::byte> bytes, int64_t position, Scalar scalar) {
    write_as(bytes, position, scalar.real);
  }
};

/// Converts float16. Packing weights converts millions of values, so normal numbers are converted by inline
/// bit arithmetic. Only zeros, subnormals, infinities and NaN take the slower general conversion.
struct Float16Codec {
  static constexpr uint64_t kRebias = uint64_t{1023 - 15} << 52U;
  static constexpr unsigned kDroppedBits = 42;

  static Scalar read(const Value& tensor, uint64_t position) {
    const uint64_t bits = read_as<uint16_t>(tensor, position);
    const uint64_t size = bits & 0x7fffU;
    if (size < 0x400 || size >= 0x7c00) return {.real = decode_float(ElementType::float16, bits)};
    return {.real = std::bit_cast<double>(((bits ^ size) << 48U) | ((size << kDroppedBits) + kRebias))};
  }
  static void write(std::span<std::byte> bytes, int64_t position, Scalar scalar) {
    const double size = std::abs(scalar.real);
    const uint64_t bits = std::bit_cast<uint64_t>(size) - kRebias;
    const uint64_t below_half = (uint64_t{1} << (kDroppedBits - 1)) - 1;
    const uint64_t rounded = (bits + below_half + ((bits >> kDroppedBits) & 1U)) >> kDroppedBits;
    const uint64_t sign = (std::bit_cast<uint64_t>(scalar.real) >> 48U) & 0x8000U;
    const bool is_normal = size >= 0x1p-14 && size <= kLargestHalf;
    write_as<uint16_t>(bytes, position,
                       is_normal ? sign | rounded : encode_float(ElementType::float16, scalar.real));
  }
};

struct GeneralCodec {
  [[nodiscard]] Scalar read(const Value& tensor, uint64_t position) const {
    const uint64_t bits = element_bits(tensor, static_cast<int64_t>(position));
    return is_float(type) ? Scalar{.real = decode_float(type, bits)}
                          : Scalar{.integer = decode_integer(type, bits)};
  }
  void write(std::span<std::byte> bytes, int64_t position, Scalar scalar) const {
    set_element_bits(type, bytes, position,
                     is_float(type) ? encode_float(type, scalar.real) : scalar.integer);
  }

  ElementType type;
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

}  // namespace

void gather(const Value& tensor, int64_t base, const Scalar* offsets, std::span<Scalar> results) {
  if (tensor.bytes().empty()) {
    std::ranges::fill(results, Scalar{});
    return;
  }
  // The last position that may be read. For types narrower than a byte this counts the unused bits of the
  // last byte as elements, which is harmless: a load out of range may give any value.
  const uint64_t last = (tensor.bytes().size() * 8 / bit_size(tensor.type())) - 1;
  with_codec(tensor.type(), [=, &tensor](auto codec) {
    for (size_t index = 0; index < results.size(); ++index) {
      // In unsigned arithmetic a negative position wraps to a huge one, so `min` clamps it too.
      const uint64_t position = static_cast<uint64_t>(base) + static_cast<uint64_t>(offsets[index].integer);
      results[index] = codec.read(tensor, std::min(position, last));
    }
  });
}

TensorWriter::TensorWriter(ElementType type, std::vector<int64_t> shape)
    : type_(type), shape_(std::move(shape)), bytes_(byte_count(type, element_count(shape_))) {}

void TensorWriter::write(int64_t start, std::span<const Scalar> elements) {
  with_codec(type_, [=, bytes = std::span(bytes_)](auto codec) {
    int64_t position = start;
    for (const Scalar scalar : elements) codec.write(bytes, position++, scalar);
  });
}

Value TensorWriter::finish() && { return adopt_bytes(type_, std::move(shape_), std::move(bytes_)); }

}  // namespace pumice::eval
