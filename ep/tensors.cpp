#include "tensors.hpp"

#include <algorithm>

#include "support/element_type.hpp"
#include "support/fail.hpp"
#include "support/parallel.hpp"

namespace pumice::ep {
namespace {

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
  const Owned<OrtTensorTypeAndShapeInfo> info(
      api.get<OrtTensorTypeAndShapeInfo*>(api->GetTensorTypeAndShape, tensor),
      api->ReleaseTensorTypeAndShapeInfo);
  const std::optional<ElementType> type = element_type_of(api, info.get());
  if (!type) fail<UnsupportedError>("a tensor has a type that Pumice lacks");
  const std::vector<int64_t> shape = sizes_of(api, info.get());
  if (type == ElementType::string) return {shape, strings_of(api, tensor, element_count(shape))};
  const auto* elements = static_cast<const std::byte*>(api.get<const void*>(api->GetTensorData, tensor));
  return {*type, shape, {elements, byte_count(*type, element_count(shape))}};
}

void write_output(const Api& api, OrtKernelContext* context, size_t position, const Value& value) {
  auto* tensor = api.get<OrtValue*>(api->KernelContext_GetOutput, context, position, value.shape().data(),
                                    value.shape().size());
  if (tensor == nullptr) return;  // Nothing reads it.
  if (value.type() == ElementType::string) {
    for (size_t i = 0; const std::string& string : value.strings())
      std::ranges::copy(string,
                        api.get<char*>(api->GetResizedStringTensorElementBuffer, tensor, i++, string.size()));
    return;
  }
  ensure(api.get<size_t>(api->GetTensorSizeInBytes, tensor) == value.bytes().size(),
         "an output has its declared type");
  auto* elements = static_cast<std::byte*>(api.get<void*>(api->GetTensorMutableData, tensor));
  copy_in_parallel(value.bytes(), {elements, value.bytes().size()});
}

}  // namespace pumice::ep
