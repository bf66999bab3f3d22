#include "tensors.hpp"

#include <algorithm>

#include "support/element_type.hpp"
#include "support/fail.hpp"

namespace pumice::ep {
namespace {

Owned<OrtTensorTypeAndShapeInfo> form_of(const Api& api, const OrtValue* tensor) {
  return {api.get<OrtTensorTypeAndShapeInfo*>(api->GetTensorTypeAndShape, tensor),
          api->ReleaseTensorTypeAndShapeInfo};
}

std::vector<std::string> strings_of(const Api& api, const OrtValue* tensor, int64_t count) {
  std::vector<std::string> strings(count);
  for (size_t i = 0; i < strings.size(); ++i) {
    strings[i].resize(api.get<size_t>(api->GetStringTensorElementLength, tensor, i));
    api.check(api->GetStringTensorElement(tensor, strings[i].size(), i, strings[i].data()));
  }
  return strings;
}

}  // namespace

std::optional<ElementType> element_type_of(const Api& api, const OrtTensorTypeAndShapeInfo* info) {
  const auto number = api.get<ONNXTensorElementDataType>(api->GetTensorElementType, info);
  // From there on ONNX Runtime numbers its types otherwise than ONNX.
  return number <= ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT4E2M1 ? element_type_from_onnx(number) : std::nullopt;
}

std::vector<int64_t> sizes_of(const Api& api, const OrtTensorTypeAndShapeInfo* info) {
  return api.list<int64_t>(api->GetDimensionsCount, api->GetDimensions, info);
}

Value view_of(const Api& api, const OrtValue* tensor) {
  const Owned<OrtTensorTypeAndShapeInfo> info = form_of(api, tensor);
  const std::optional<ElementType> type = element_type_of(api, info.get());
  if (!type) fail<UnsupportedError>("a tensor has a type that Pumice lacks");
  const std::vector<int64_t> shape = sizes_of(api, info.get());
  if (type == ElementType::string) return {shape, strings_of(api, tensor, element_count(shape))};
  const auto* elements = static_cast<const std::byte*>(api.get<const void*>(api->GetTensorData, tensor));
  return {*type, shape, {elements, byte_count(*type, element_count(shape))}};
}

bool holds_strings(const Api& api, const OrtValue* tensor) {
  return element_type_of(api, form_of(api, tensor).get()) == ElementType::string;
}

void write_strings(const Api& api, const Value& strings, OrtValue* tensor) {
  for (size_t i = 0; const std::string& string : strings.strings())
    std::ranges::copy(string,
                      api.get<char*>(api->GetResizedStringTensorElementBuffer, tensor, i++, string.size()));
}

std::span<const std::byte> bytes_of(const Api& api, const OrtValue* tensor) {
  return {static_cast<const std::byte*>(api.get<const void*>(api->GetTensorData, tensor)),
          api.get<size_t>(api->GetTensorSizeInBytes, tensor)};
}

std::span<std::byte> writable_bytes_of(const Api& api, OrtValue* tensor) {
  return {static_cast<std::byte*>(api.get<void*>(api->GetTensorMutableData, tensor)),
          api.get<size_t>(api->GetTensorSizeInBytes, tensor)};
}

}  // namespace pumice::ep
