#include "onnx/ops/stacking.hpp"

#include "support/element_type.hpp"
#include "support/fail.hpp"
#include "support/tensor_builder.hpp"

namespace pumice::onnx::ops {
namespace {

using Sizes = std::vector<int64_t>;

/// The elements of `tensor` in another shape. A numeric tensor shares its memory with the result.
Value reshaped(const Value& tensor, Sizes shape) {
  if (tensor.kind() != ValueKind::tensor) fail<ModelError>("only tensors can be stacked");
  if (tensor.type() == ElementType::string)
    return {std::move(shape), std::vector(tensor.strings().begin(), tensor.strings().end())};
  return {tensor.type(), std::move(shape), tensor.bytes(), std::make_shared<const Value>(tensor)};
}

/// The product of the sizes before `axis`, which is how many times a row-major walk runs through that axis.
/// Returns 0 for an empty tensor.
int64_t outer_size_of(const Sizes& shape, size_t axis) {
  return element_count(shape) == 0 ? 0 : element_count(std::span(shape).first(axis));
}

}  // namespace

Value concatenate(std::span<const Value> items, size_t axis) {
  const Value& first = items.front();
  Sizes shape = first.shape();
  int64_t length = 0;
  for (const Value& item : items) {
    if (item.shape().size() == shape.size()) shape[axis] = item.shape()[axis];
    if (item.type() != first.type() || item.shape() != shape) {
      fail<ArgumentError>("{}{} and {}{} cannot be joined along axis {}", first.type(), first.shape(),
                          item.type(), item.shape(), axis);
    }
    length += shape[axis];
  }
  shape[axis] = length;
  const int64_t outer_size = outer_size_of(shape, axis);
  TensorBuilder joined(first.type());
  for (int64_t outer = 0; outer < outer_size; ++outer) {
    for (const Value& item : items)
      joined.append(item, outer * (item.size() / outer_size), item.size() / outer_size);
  }
  return std::move(joined).finish(std::move(shape));
}

Value stack(std::span<const Value> items, size_t axis) {
  std::vector<Value> widened;
  for (const Value& item : items) {
    Sizes shape = item.shape();
    if (shape != items.front().shape())
      fail<ArgumentError>("the shapes {} and {} cannot be stacked", items.front().shape(), shape);
    shape.insert(shape.begin() + static_cast<ptrdiff_t>(axis), 1);
    widened.push_back(reshaped(item, std::move(shape)));
  }
  return concatenate(widened, axis);
}

std::vector<Value> split(const Value& tensor, size_t axis, const std::vector<int64_t>& lengths) {
  const Sizes& whole = tensor.shape();
  const int64_t run = element_count(std::span(whole).subspan(axis + 1));
  const int64_t outer_size = outer_size_of(whole, axis);
  std::vector<Value> parts;
  int64_t start = 0;
  for (const int64_t length : lengths) {
    TensorBuilder part(tensor.type());
    for (int64_t outer = 0; outer < outer_size; ++outer)
      part.append(tensor, ((outer * whole[axis]) + start) * run, length * run);
    Sizes shape = whole;
    shape[axis] = length;
    parts.push_back(std::move(part).finish(std::move(shape)));
    start += length;
  }
  return parts;
}

std::vector<Value> unstack(const Value& tensor, size_t axis) {
  Sizes shape = tensor.shape();
  std::vector<Value> items = split(tensor, axis, Sizes(shape[axis], 1));
  shape.erase(shape.begin() + static_cast<ptrdiff_t>(axis));
  for (Value& item : items) item = reshaped(item, shape);
  return items;
}

Value zeros(ElementType type, const std::vector<int64_t>& shape) {
  TensorBuilder builder(type);
  builder.append_zeros(element_count(shape));
  return std::move(builder).finish(shape);
}

}  // namespace pumice::onnx::ops
