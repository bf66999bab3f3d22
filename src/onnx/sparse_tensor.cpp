#include "onnx/sparse_tensor.hpp"

#include "onnx/tensor_proto.hpp"
#include "onnx/wire.hpp"
#include "support/element_type.hpp"
#include "support/fail.hpp"
#include "support/tensor_builder.hpp"

namespace pumice::onnx {
namespace {

using Sizes = std::vector<int64_t>;

/// The row-major position in the dense tensor of each of the `count` stored values. For each value, `indices`
/// holds either its flat position, or one index for each axis.
Sizes positions_of(const Value& indices, int64_t count, const Sizes& shape) {
  const Sizes extents = indices.shape().size() == 1 ? Sizes{element_count(shape)} : shape;
  if (!is_integer(indices.type()) ||
      (indices.shape() != Sizes{count} && indices.shape() != Sizes{count, std::ssize(shape)})) {
    fail<ModelError>("its indices, {} of shape {}, do not suit {} values", indices.type(), indices.shape(),
                     count);
  }
  Sizes positions(count);
  int64_t next = 0;
  for (int64_t& position : positions) {
    for (const int64_t extent : extents) {
      const int64_t index = element_as_int(indices, next++);
      if (index < 0 || index >= extent)
        fail<ModelError>("its index {} is outside the shape {}", index, shape);
      position = (position * extent) + index;
    }
  }
  return positions;
}

Value dense(const Value& values, const std::optional<StoredValue>& indices, const Sizes& shape,
            Allowance& allowance) {
  require_modest_rank(shape.size());
  const int64_t count = element_count(shape);
  allowance.charge(values.type() == ElementType::string ? count * sizeof(std::string)
                                                        : byte_count(values.type(), count));
  if (!indices && values.size() > 0) fail<ModelError>("it has no indices");
  std::map<int64_t, int64_t> sources;
  for (const int64_t position : indices ? positions_of(indices->read(), values.size(), shape) : Sizes()) {
    if (!sources.emplace(position, std::ssize(sources)).second)
      fail<ModelError>("it gives one element twice");
  }
  TensorBuilder builder(values.type());
  int64_t filled = 0;
  for (const auto& [position, source] : sources) {
    builder.append_zeros(position - filled);
    builder.append(values, source);
    filled = position + 1;
  }
  builder.append_zeros(count - filled);
  return std::move(builder).finish(shape);
}

}  // namespace

StoredTensor parse_sparse_tensor(std::span<const std::byte> message, const std::shared_ptr<const void>& owner,
                                 ExternalData& external_data, Allowance& allowance) {
  enum : uint8_t { kValues = 1, kIndices, kDims };
  StoredTensor tensor;
  std::optional<StoredValue> indices;
  Sizes shape;
  for (const wire::Field& field : wire::Fields(message)) {
    if (field.number() == kValues) tensor = parse_tensor(field.bytes(), owner, external_data);
    if (field.number() == kIndices) indices = parse_tensor(field.bytes(), owner, external_data).value;
    if (field.number() == kDims) field.append_to(shape);
  }
  if (!tensor.unsupported_type.empty()) return tensor;
  if (!tensor.value) fail<ModelError>("a sparse tensor has no values");
  try {
    return {.name = tensor.name, .value = dense(tensor.value->read(), indices, shape, allowance)};
  } catch (const Error& error) {
    fail<ModelError>("sparse tensor {}: {}", quote(tensor.name), error.what());
  }
}

}  // namespace pumice::onnx
