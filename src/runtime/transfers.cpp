#include "runtime/transfers.hpp"

#include <utility>

#include "eval/evaluate.hpp"
#include "ir/builder.hpp"
#include "support/element_type.hpp"

namespace pumice::runtime {
namespace {

using onnx::Operand;

Operand::Copies& copies_of(const Operand& operand) {
  if (!operand.copies) operand.copies = std::make_shared<Operand::Copies>();
  return *operand.copies;
}

}  // namespace

bool is_worth_keeping_on_device(const std::vector<int64_t>& shape) {
  return element_count(shape) > ir::kMostKnownElements;
}

Value Transfers::download(const DeviceTensor& tensor) {
  const RunLog::Start start = log_.start();
  Value value = runtime::download(tensor);
  log_.report(HostTiming::Kind::download, start, std::ssize(value.bytes()));
  log_.counts.transferred_bytes += std::ssize(value.bytes());
  if (log_.node != nullptr) ++log_.counts.waits;
  return value;
}

Value Transfers::value_of(const Operand& operand) {
  if (operand.on_host() != nullptr) return *operand.on_host();
  if (const auto* constant = std::get_if<ir::Tensor>(&operand.content))
    return eval::evaluate({constant, 1}, {}, {}, is_cancelled_).front();
  if (const onnx::DeviceSequence* sequence = operand.device_sequence()) {
    std::vector<Value> items;
    for (const auto& item : sequence->items) items.push_back(value_of(*item));
    return Value::sequence(sequence->type, std::move(items));
  }
  std::optional<Value>& on_host = copies_of(operand).on_host;
  return on_host ? *on_host : on_host.emplace(download(*operand.on_device()));
}

Value Transfers::value_of(const onnx::Scope& scope, const std::string& name) {
  const Operand* operand = scope.find(name);
  if (operand == nullptr) return scope.initializer(name).read();
  Value content = value_of(*operand);
  if (!operand->is_float16_as_float32) return content;
  return eval::value_of(ir::converted(ir::constant(std::move(content)), ElementType::float16));
}

Value Transfers::new_value_of(const onnx::Scope& scope, const std::string& name) {
  const Operand* operand = scope.find(name);
  const bool is_only_on_device = operand != nullptr && operand->on_device() != nullptr &&
                                 !operand->is_float16_as_float32 && !copies_of(*operand).on_host;
  return is_only_on_device ? download(*operand->on_device()) : deep_copy(value_of(scope, name));
}

Operand Transfers::to_hand_over(const onnx::Scope& scope, const std::string& name) {
  const Operand* operand = scope.find(name);
  if (operand == nullptr || operand->is_float16_as_float32 ||
      std::holds_alternative<ir::Tensor>(operand->content))
    return {value_of(scope, name)};
  copies_of(*operand);  // Made now, so that the scope and the receiver share any later copy.
  return {.content = operand->content, .copies = operand->copies};
}

DeviceTensor Transfers::dense(const DeviceTensor& tensor) {
  return is_dense(tensor) ? tensor : pool_->copy(tensor, Lifetime::run);
}

std::optional<DeviceTensor> Transfers::for_segment(const Operand& operand, bool is_in_subgraph) {
  if (operand.on_device() != nullptr) return dense(*operand.on_device());
  // A value that a subgraph reads a second time is likely to be read in every iteration.
  if (!is_in_subgraph || !is_worth_keeping_on_device(operand.on_host()->shape())) return std::nullopt;
  Operand::Copies& copies = copies_of(operand);
  if (std::exchange(copies.was_staged, true) && !copies.on_device)
    copies.on_device = upload(*operand.on_host(), Lifetime::run);
  return copies.on_device;
}

DeviceTensor Transfers::upload(const Value& value, Lifetime lifetime) {
  DeviceTensor tensor = pool_->allocate(value.type(), value.shape(), lifetime);
  upload(value, tensor);
  return tensor;
}

void Transfers::upload(const Value& value, const DeviceTensor& to) {
  const RunLog::Start start = log_.start();
  vk::Stream& stream = pool_->device().stream();
  stream.upload(to.memory->range.part(0, value.bytes().size()), value.bytes());
  stream.flush();
  log_.report(HostTiming::Kind::upload, start, std::ssize(value.bytes()));
  log_.counts.transferred_bytes += std::ssize(value.bytes());
}

DeviceTensor Transfers::allocate(ElementType type, const std::vector<int64_t>& shape) {
  return pool_->allocate(type, shape, Lifetime::run);
}

DeviceTensor Transfers::reshaped(const DeviceTensor& tensor, std::vector<int64_t> shape) {
  return runtime::reshaped(dense(tensor), std::move(shape));
}

void Transfers::copy(const Operand& from, onnx::StridedRows source, const DeviceTensor& to,
                     onnx::StridedRows target, int64_t rows, int64_t length) {
  if (rows == 0 || length == 0) return;
  const DeviceTensor origin =
      from.on_device() != nullptr ? dense(*from.on_device()) : upload(*from.on_host(), Lifetime::run);
  const auto row_of = [&](const DeviceTensor& tensor, const onnx::StridedRows& place, int64_t row) {
    return tensor.memory->range.part(byte_count(to.type, place.first + (row * place.stride)),
                                     byte_count(to.type, length));
  };
  vk::Stream& stream = pool_->device().stream();
  for (int64_t row = 0; row < rows; ++row) stream.copy(row_of(origin, source, row), row_of(to, target, row));
  // Once either tensor has gone, another thread may get its buffer, so the copies must be in the queue by
  // then.
  stream.flush();
}

}  // namespace pumice::runtime
