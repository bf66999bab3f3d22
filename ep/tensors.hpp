// Between ONNX Runtime's tensors and values.
#pragma once

#include <optional>
#include <pumice/value.hpp>

#include "api.hpp"

namespace pumice::ep {

/// Nothing for a type that cannot cross.
std::optional<ElementType> element_type_of(const Api& api, const OrtTensorTypeAndShapeInfo* info);
/// A size that is not known is -1.
std::vector<int64_t> sizes_of(const Api& api, const OrtTensorTypeAndShapeInfo* info);

/// Numbers are not copied. Throws UnsupportedError for a type that cannot cross.
Value view_of(const Api& api, const OrtValue* tensor);

bool holds_strings(const Api& api, const OrtValue* tensor);
/// The tensor must have as many elements.
void write_strings(const Api& api, const Value& strings, OrtValue* tensor);

// The addresses of a tensor of numbers. In the provider's own memory, its elements may be elsewhere: ask
// `Memory`.
std::span<const std::byte> bytes_of(const Api& api, const OrtValue* tensor);
std::span<std::byte> writable_bytes_of(const Api& api, OrtValue* tensor);

}  // namespace pumice::ep
