#include "support/element_type.hpp"

#include <algorithm>
#include <array>
#include <bit>
#include <cstring>

#include "support/fail.hpp"

namespace pumice {
namespace {

enum class Family : uint8_t { floating, signed_integer, unsigned_integer, boolean };

struct TypeFacts {
  ElementType type;
  std::string_view name;
  size_t bytes;
  Family family;
};

constexpr std::array kTypes{
    TypeFacts{ElementType::float32, "float32", 4, Family::floating},
    TypeFacts{ElementType::int64, "int64", 8, Family::signed_integer},
    TypeFacts{ElementType::float16, "float16", 2, Family::floating},
    TypeFacts{ElementType::boolean, "bool", 1, Family::boolean},
    TypeFacts{ElementType::int32, "int32", 4, Family::signed_integer},
    TypeFacts{ElementType::float64, "float64", 8, Family::floating},
    TypeFacts{ElementType::int8, "int8", 1, Family::signed_integer},
    TypeFacts{ElementType::int16, "int16", 2, Family::signed_integer},
    TypeFacts{ElementType::uint8, "uint8", 1, Family::unsigned_integer},
    TypeFacts{ElementType::uint16, "uint16", 2, Family::unsigned_integer},
    TypeFacts{ElementType::uint32, "uint32", 4, Family::unsigned_integer},
    TypeFacts{ElementType::uint64, "uint64", 8, Family::unsigned_integer},
};

const TypeFacts& facts(ElementType type) {
  for (const TypeFacts& entry : kTypes) {
    if (entry.type == type) return entry;
  }
  fail<ArgumentError>("{} is not an element type", static_cast<int>(type));
}

template <class T>
T read(const Value& value, int64_t index) {
  T element;
  std::memcpy(&element, value.bytes().data() + (index * sizeof(T)), sizeof(T));
  return element;
}

template <class Result>
Result element_as(const Value& value, int64_t index) {
  switch (value.type()) {
    case ElementType::float32: return static_cast<Result>(read<float>(value, index));
    case ElementType::float64: return static_cast<Result>(read<double>(value, index));
    case ElementType::float16: return static_cast<Result>(half_to_float(read<uint16_t>(value, index)));
    case ElementType::boolean: return static_cast<Result>(read<uint8_t>(value, index) != 0);
    case ElementType::int8: return static_cast<Result>(read<int8_t>(value, index));
    case ElementType::int16: return static_cast<Result>(read<int16_t>(value, index));
    case ElementType::int32: return static_cast<Result>(read<int32_t>(value, index));
    case ElementType::int64: return static_cast<Result>(read<int64_t>(value, index));
    case ElementType::uint8: return static_cast<Result>(read<uint8_t>(value, index));
    case ElementType::uint16: return static_cast<Result>(read<uint16_t>(value, index));
    case ElementType::uint32: return static_cast<Result>(read<uint32_t>(value, index));
    case ElementType::uint64: return static_cast<Result>(read<uint64_t>(value, index));
  }
  return {};
}

}  // namespace

std::string_view to_string(ElementType type) { return facts(type).name; }
size_t byte_size(ElementType type) { return facts(type).bytes; }
bool is_float(ElementType type) { return facts(type).family == Family::floating; }
bool is_integer(ElementType type) { return !is_float(type) && type != ElementType::boolean; }
bool is_signed(ElementType type) { return is_float(type) || facts(type).family == Family::signed_integer; }

std::optional<ElementType> element_type_from_onnx(int64_t number) {
  for (const TypeFacts& entry : kTypes) {
    if (static_cast<int64_t>(entry.type) == number) return entry.type;
  }
  return std::nullopt;
}

std::optional<ElementType> element_type_from_name(std::string_view numpy_name) {
  for (const TypeFacts& entry : kTypes) {
    if (entry.name == numpy_name) return entry.type;
  }
  return std::nullopt;
}

int64_t element_count(std::span<const int64_t> shape) {
  constexpr int64_t kMost = int64_t{1} << 56;  // Leaves room to multiply by an element size.
  int64_t nonzero_product = 1;
  for (const int64_t size : shape) {
    if (size < 0) fail<ArgumentError>("the shape {} has a negative size", shape);
    if (size > kMost / nonzero_product) fail<ArgumentError>("the shape {} has too many elements", shape);
    nonzero_product *= std::max<int64_t>(size, 1);
  }
  return std::ranges::count(shape, 0) > 0 ? 0 : nonzero_product;
}

float half_to_float(uint16_t bits) {
  const uint32_t sign = (bits & 0x8000U) << 16U;
  const uint32_t shifted = (bits & 0x7fffU) << 13U;
  if (shifted >= 0x0f800000U) return std::bit_cast<float>(sign | 0x7f800000U | shifted);  // Inf or NaN.
  // Scaling moves the exponent bias from 15 to 127 and normalises subnormals.
  return std::bit_cast<float>(sign | std::bit_cast<uint32_t>(std::bit_cast<float>(shifted) * 0x1p112F));
}

uint16_t float_to_half(float value) {
  const uint32_t sign = (std::bit_cast<uint32_t>(value) >> 16U) & 0x8000U;
  const uint32_t magnitude = std::bit_cast<uint32_t>(value) & 0x7fffffffU;
  if (magnitude > 0x7f800000U) return sign | 0x7e00U;
  if (magnitude >= 0x47800000U) return sign | 0x7c00U;
  if (magnitude < 0x38800000U) {
    // Adding one half leaves the subnormal result, rounded by the FPU, in the low bits.
    return sign | (std::bit_cast<uint32_t>(std::bit_cast<float>(magnitude) + 0.5F) - 0x3f000000U);
  }
  const uint32_t is_odd = (magnitude >> 13U) & 1U;
  return sign | ((magnitude - 0x38000000U + 0xfffU + is_odd) >> 13U);
}

double element_as_double(const Value& value, int64_t index) { return element_as<double>(value, index); }
int64_t element_as_int(const Value& value, int64_t index) { return element_as<int64_t>(value, index); }

}  // namespace pumice
