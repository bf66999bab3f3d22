#include "eval/elements.hpp"

#include <algorithm>
#include <cstring>

#include "support/element_type.hpp"

namespace pumice::eval {
namespace {

using expr::Scalar;

// A codec converts between a scalar and one element as it is stored.

template <class T>
struct IntegerCodec {
  using Stored = T;
  static Scalar decode(T element) { return {.integer = static_cast<int64_t>(element)}; }
  static T encode(Scalar scalar) { return static_cast<T>(scalar.integer); }
};

template <class T>
struct FloatCodec {
  using Stored = T;
  static Scalar decode(T element) { return {.real = element}; }
  static T encode(Scalar scalar) { return static_cast<T>(scalar.real); }
};

struct HalfCodec {
  using Stored = uint16_t;
  static Scalar decode(uint16_t bits) { return {.real = half_to_float(bits)}; }
  static uint16_t encode(Scalar scalar) { return float_to_half(static_cast<float>(scalar.real)); }
};

struct BooleanCodec : IntegerCodec<uint8_t> {
  static Scalar decode(uint8_t element) { return {.integer = element != 0 ? 1 : 0}; }
};

template <class Action>
void with_codec(ElementType type, const Action& action) {
  switch (type) {
    case ElementType::float16: return action(HalfCodec());
    case ElementType::float32: return action(FloatCodec<float>());
    case ElementType::float64: return action(FloatCodec<double>());
    case ElementType::boolean: return action(BooleanCodec());
    case ElementType::int8: return action(IntegerCodec<int8_t>());
    case ElementType::int16: return action(IntegerCodec<int16_t>());
    case ElementType::int32: return action(IntegerCodec<int32_t>());
    case ElementType::int64: return action(IntegerCodec<int64_t>());
    case ElementType::uint8: return action(IntegerCodec<uint8_t>());
    case ElementType::uint16: return action(IntegerCodec<uint16_t>());
    case ElementType::uint32: return action(IntegerCodec<uint32_t>());
    case ElementType::uint64: return action(IntegerCodec<uint64_t>());
  }
}

}  // namespace

void gather(const Value& tensor, int64_t base, const Scalar* offsets, std::span<Scalar> results) {
  if (tensor.bytes().empty()) {
    std::ranges::fill(results, Scalar{});
    return;
  }
  with_codec(tensor.type(), [=, bytes = tensor.bytes()]<class Codec>(Codec /*codec*/) {
    typename Codec::Stored element{};
    const uint64_t last = (bytes.size() / sizeof element) - 1;
    for (size_t index = 0; index < results.size(); ++index) {
      // A negative position wraps, and so is clamped too.
      const uint64_t position = static_cast<uint64_t>(base) + static_cast<uint64_t>(offsets[index].integer);
      std::memcpy(&element, &bytes[std::min(position, last) * sizeof element], sizeof element);
      results[index] = Codec::decode(element);
    }
  });
}

TensorWriter::TensorWriter(ElementType type, std::vector<int64_t> shape)
    : type_(type), shape_(std::move(shape)), bytes_(element_count(shape_) * byte_size(type)) {}

void TensorWriter::write(int64_t start, std::span<const Scalar> elements) {
  with_codec(type_, [=, this]<class Codec>(Codec /*codec*/) {
    std::byte* next = bytes_.data() + (start * sizeof(typename Codec::Stored));
    for (const Scalar scalar : elements) {
      const auto element = Codec::encode(scalar);
      std::memcpy(next, &element, sizeof element);
      next += sizeof element;
    }
  });
}

Value TensorWriter::finish() && { return adopt_bytes(type_, std::move(shape_), std::move(bytes_)); }

}  // namespace pumice::eval
