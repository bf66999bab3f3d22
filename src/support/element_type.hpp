// Facts about element types, and conversion of single elements.
#pragma once

#include <pumice/value.hpp>

#include <optional>

namespace pumice {

/// Bytes per element in host memory.
size_t byte_size(ElementType type);
bool is_float(ElementType type);
/// Booleans are not integers.
bool is_integer(ElementType type);
bool is_signed(ElementType type);

/// The type with this TensorProto.DataType number, if Pumice has it.
std::optional<ElementType> element_type_from_onnx(int64_t number);
std::optional<ElementType> element_type_from_name(std::string_view numpy_name);

/// Throws ArgumentError for a negative size, or a product too large to address.
int64_t element_count(std::span<const int64_t> shape);

float half_to_float(uint16_t bits);
/// Rounds to nearest, ties to even.
uint16_t float_to_half(float value);
inline constexpr double kLargestHalf = 65504;

/// Element `index` of a tensor of any type, at any alignment.
double element_as_double(const Value& value, int64_t index);
/// Floats are truncated; uint64 keeps its bit pattern.
int64_t element_as_int(const Value& value, int64_t index);

/// A value that owns `bytes`.
Value adopt_bytes(ElementType type, std::vector<int64_t> shape, std::vector<std::byte> bytes);

}  // namespace pumice
