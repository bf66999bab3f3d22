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

void write_output(const Api& api, OrtKernelContext* context, size_t position, const Value& value);

}  // namespace pumice::ep
