#include "onnx/ops/operand_stacking.hpp"

#include <algorithm>

#include "onnx/ops/common.hpp"
#include "onnx/ops/stacking.hpp"

namespace pumice::onnx::ops {
namespace {

using Extents = std::vector<int64_t>;

int64_t elements_before(const Extents& shape, size_t axis) {
  return element_count(std::span(shape).first(axis));
}
int64_t elements_from(const Extents& shape, size_t axis) {
  return element_count(std::span(shape).subspan(axis));
}

/// Whether the device should copy a tensor of this shape to or from `parts` parts that lie along `axis`.
bool suits_device_copies(ElementType type, const Extents& shape, size_t axis, size_t parts) {
  // A copy command takes about as long as this many bytes take to the host and back.
  constexpr int64_t kShortestRun = 1024;
  if (type == string || bit_size(type) < 8) return false;
  return elements_before(shape, axis) == 1 ||
         static_cast<int64_t>(byte_count(type, elements_from(shape, axis)) / parts) >= kShortestRun;
}

bool is_on_device(const Operand& operand) { return operand.on_device() != nullptr; }

std::vector<Value> downloaded(DeviceAccess& device, const Operands& operands) {
  std::vector<Value> values;
  for (const Operand& operand : operands) values.push_back(device.value_of(operand));
  return values;
}

Operands operands_of(const std::vector<Value>& values) {
  Operands operands;
  for (const Value& value : values) operands.push_back({value});
  return operands;
}

/// Joins the items along `axis`, if they fit together and the device should do it. Each has the shape that
/// `shape_of` gives.
std::optional<Operand> joined_on_device(DeviceAccess& device, const Operands& items, size_t axis,
                                        const std::function<Extents(const Operand&)>& shape_of) {
  if (std::ranges::none_of(items, is_on_device)) return std::nullopt;
  const ElementType type = items.front().type();
  Extents whole = shape_of(items.front());
  int64_t length = 0;
  for (const Operand& item : items) {
    const Extents shape = shape_of(item);
    if (shape.size() == whole.size()) whole[axis] = shape[axis];
    if (item.kind() != ValueKind::tensor || item.type() != type || shape != whole) return std::nullopt;
    length += shape[axis];
  }
  whole[axis] = length;
  if (!suits_device_copies(type, whole, axis, items.size())) return std::nullopt;
  const DeviceTensor result = device.allocate(type, whole);
  int64_t first = 0;
  for (const Operand& item : items) {
    const int64_t run = elements_from(shape_of(item), axis);
    device.copy(item, {0, run}, result, {first, elements_from(whole, axis)}, elements_before(whole, axis),
                run);
    first += run;
  }
  return Operand{result};
}

/// Small parts belong on the host, as all small tensors do.
bool splits_on_device(const Operand& tensor, size_t axis, size_t parts) {
  return is_on_device(tensor) && parts > 0 &&
         element_count(tensor.shape()) / static_cast<int64_t>(parts) > ir::kMostKnownElements &&
         suits_device_copies(tensor.type(), tensor.shape(), axis, parts);
}

}  // namespace

Operand concatenate(DeviceAccess& device, const Operands& items, size_t axis) {
  if (auto result = joined_on_device(device, items, axis, &Operand::shape)) return std::move(*result);
  return {concatenate(downloaded(device, items), axis)};
}

Operand stack(DeviceAccess& device, const Operands& items, size_t axis) {
  const auto with_new_axis = [&](const Operand& item) {
    Extents shape = item.shape();
    shape.insert(shape.begin() + static_cast<ptrdiff_t>(std::min(axis, shape.size())), 1);
    return shape;
  };
  if (auto result = joined_on_device(device, items, axis, with_new_axis)) return std::move(*result);
  return {stack(downloaded(device, items), axis)};
}

Operands split(DeviceAccess& device, const Operand& tensor, size_t axis,
               const std::vector<int64_t>& lengths) {
  if (!splits_on_device(tensor, axis, lengths.size()))
    return operands_of(split(device.value_of(tensor), axis, lengths));
  const Extents whole = tensor.shape();
  const Operand dense{device.reshaped(*tensor.on_device(), whole)};
  Operands parts;
  int64_t first = 0;
  for (const int64_t length : lengths) {
    Extents shape = whole;
    shape[axis] = length;
    const DeviceTensor piece = device.allocate(tensor.type(), shape);
    const int64_t run = elements_from(shape, axis);
    device.copy(dense, {first, elements_from(whole, axis)}, piece, {0, run}, elements_before(whole, axis),
                run);
    parts.push_back({piece});
    first += run;
  }
  return parts;
}

Operands unstack(DeviceAccess& device, const Operand& tensor, size_t axis) {
  Extents shape = tensor.shape();
  const auto count = static_cast<size_t>(shape[axis]);
  if (!splits_on_device(tensor, axis, count)) return operands_of(unstack(device.value_of(tensor), axis));
  shape.erase(shape.begin() + static_cast<ptrdiff_t>(axis));
  Operands slices = split(device, tensor, axis, Extents(count, 1));
  for (Operand& slice : slices) slice = {device.reshaped(*slice.on_device(), shape)};
  return slices;
}

Operand sequence_of(ElementType type, SequenceItems items) {
  if (std::ranges::all_of(items, [](const auto& item) { return item->on_host() != nullptr; })) {
    std::vector<Value> values;
    for (const auto& item : items) values.push_back(*item->on_host());
    return {Value::sequence(type, std::move(values))};
  }
  for (const auto& item : items) {
    if (item->type() != type) fail<ArgumentError>("a sequence of {} cannot hold a {}", type, item->type());
    if (item->kind() != ValueKind::tensor) fail<ArgumentError>("a sequence holds either tensors or maps");
  }
  return {std::make_shared<const DeviceSequence>(DeviceSequence{type, std::move(items)})};
}

Operand sequence_of(ElementType type, const Operands& items) {
  SequenceItems shared;
  for (const Operand& item : items) shared.push_back(std::make_shared<const Operand>(item));
  return sequence_of(type, std::move(shared));
}

SequenceItems items_of(const Operand& sequence) {
  if (sequence.device_sequence() != nullptr) return sequence.device_sequence()->items;
  if (sequence.on_host() == nullptr) fail<ArgumentError>("a sequence is needed, but this value is a tensor");
  SequenceItems items;
  for (const Value& item : sequence.on_host()->items())
    items.push_back(std::make_shared<const Operand>(Operand{item}));
  return items;
}

void ScanOutput::append(const Operand& item) {
  if (count_ == 0 && is_on_device(item) && bit_size(item.type()) >= 8) {
    Extents shape = item.shape();
    shape.insert(shape.begin(), 1);
    on_device_ = device_->allocate(item.type(), shape);
  }
  if (!on_device_) {
    on_host_.push_back(device_->value_of(item));
    ++count_;
    return;
  }
  Extents shape = on_device_->shape;
  const Extents each(shape.begin() + 1, shape.end());
  if (item.kind() != ValueKind::tensor || item.type() != on_device_->type || item.shape() != each)
    fail<ArgumentError>("{}{} and {}{} cannot be stacked", on_device_->type, each, item.type(), item.shape());
  const int64_t size = element_count(each);
  if (count_ == shape.front()) {
    shape.front() *= 2;
    const DeviceTensor larger = device_->allocate(item.type(), shape);
    device_->copy({*on_device_}, {0, 0}, larger, {0, 0}, 1, count_ * size);
    on_device_ = larger;
  }
  device_->copy(item, {0, 0}, *on_device_, {count_ * size, 0}, 1, size);
  ++count_;
}

Operand ScanOutput::stacked(int64_t axis, bool is_reversed) const {
  Operands items = operands_of(on_host_);
  if (on_device_) {
    Extents shape = on_device_->shape;
    shape.front() = count_;
    Operand all{device_->reshaped(*on_device_, shape)};
    if (resolve_axis(axis, shape.size()) == 0 && !is_reversed) return all;
    items = unstack(*device_, all, 0);
  }
  if (is_reversed) std::ranges::reverse(items);
  return stack(*device_, items, resolve_axis(axis, items.front().shape().size() + 1));
}

}  // namespace pumice::onnx::ops
