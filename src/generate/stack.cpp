#include "generate/stack.hpp"

#include <algorithm>

#include "runtime/tensor_pool.hpp"
#include "support/element_type.hpp"
#include "support/fail.hpp"

namespace pumice::generate {
namespace {

using runtime::HeldValue;
using Sizes = std::span<const int64_t>;

/// A tensor's shape, and the shape by which its elements are laid out.
struct Layout {
  Sizes shape;
  Sizes capacity;
};

/// Bytes that are contiguous both in a row and in its batch.
struct Piece {
  uint64_t source;
  uint64_t target;
  uint64_t bytes;
};

std::vector<Piece> pieces_of(ElementType type, Layout own, Layout batch, size_t batch_axis, int64_t row,
                             CachePadding padding) {
  // The axes after this one are whole on both sides.
  size_t last = own.shape.size() - 1;
  while (last > batch_axis && own.shape[last] == own.capacity[last] &&
         own.shape[last] == batch.capacity[last])
    --last;
  const auto start_along = [&](size_t axis) {
    if (axis == batch_axis) return row;
    return padding == CachePadding::left ? batch.shape[axis] - own.shape[axis] : 0;
  };
  const uint64_t slice = byte_count(type, element_count(own.shape.subspan(last + 1)));
  std::vector<Piece> pieces;
  const int64_t lines = element_count(own.shape) == 0 ? 0 : element_count(own.shape.first(last));
  for (int64_t line = 0; line < lines; ++line) {
    int64_t source = 0;
    int64_t target = 0;
    for (size_t axis = 0; axis <= last; ++axis) {
      const int64_t index =
          axis == last ? 0 : line / element_count(own.shape.first(last).subspan(axis + 1)) % own.shape[axis];
      source = (source * own.capacity[axis]) + index;
      target = (target * batch.capacity[axis]) + start_along(axis) + index;
    }
    pieces.push_back({source * slice, target * slice, own.shape[last] * slice});
  }
  return pieces;
}

[[noreturn]] void refuse_to_batch(const std::string& name, const HeldValue& row) {
  fail<UnsupportedError>("{} is {} of shape {} for one row, which cannot be batched; generate each row alone",
                         quote(name), type_of(row), shape_of(row));
}

}  // namespace

ElementType type_of(const HeldValue& value) {
  const auto* tensor = std::get_if<DeviceTensor>(&value);
  return tensor != nullptr ? tensor->type : std::get<Value>(value).type();
}

const std::vector<int64_t>& shape_of(const HeldValue& value) {
  const auto* tensor = std::get_if<DeviceTensor>(&value);
  return tensor != nullptr ? tensor->shape : std::get<Value>(value).shape();
}

Stack::Stack(const RunState& longest_row, int64_t rows, const std::map<std::string, size_t>& batch_axes,
             CachePadding padding, runtime::TensorPool* pool)
    : shared_(longest_row), padding_(padding), pool_(pool) {
  for (const auto& [name, batch_axis] : batch_axes) {
    const HeldValue& row = *runtime::held_in(longest_row, name);
    Stacked& stacked = stacked_.emplace_back(Stacked{name, batch_axis, type_of(row), shape_of(row)});
    if (batch_axis >= stacked.shape.size() || bit_size(stacked.type) < 8) refuse_to_batch(name, row);
    stacked.shape[batch_axis] = rows;
    if (const auto* tensor = std::get_if<DeviceTensor>(&row)) {
      stacked.on_device = pool_->allocate_like(*tensor, stacked.shape);
    } else {
      stacked.on_host.resize(byte_count(stacked.type, element_count(stacked.shape)));
    }
    shared_.forget(name);
  }
  if (pool_ == nullptr) return;
  // Padding is masked, but is still multiplied by a weight of 0, so it must not hold a NaN.
  vk::Stream& stream = pool_->device().stream();
  for (const Stacked& stacked : stacked_) {
    if (stacked.on_device) stream.fill(stacked.on_device->memory->range, 0);
  }
  stream.flush();
}

void Stack::check_row(const Stacked& stacked, const HeldValue& row) const {
  const std::vector<int64_t>& shape = shape_of(row);
  bool fits = shape.size() == stacked.shape.size() && shape[stacked.batch_axis] == 1 &&
              std::holds_alternative<DeviceTensor>(row) == stacked.on_device.has_value();
  bool may_pad = padding_ != CachePadding::none;
  for (size_t axis = 0; fits && axis < shape.size(); ++axis) {
    if (axis == stacked.batch_axis || shape[axis] == stacked.shape[axis]) continue;
    fits = std::exchange(may_pad, false) && axis > stacked.batch_axis && shape[axis] < stacked.shape[axis];
  }
  if (!fits) refuse_to_batch(stacked.name, row);
}

void Stack::set_row(int64_t row, const RunState& state) {
  // No copy is issued until nothing can fail, since one left in the stream would later write to a buffer
  // that the pool has handed out again.
  std::vector<std::pair<vk::BufferRange, vk::BufferRange>> copies;
  std::vector<DeviceTensor> sources;
  for (Stacked& stacked : stacked_) {
    const HeldValue& held = *runtime::held_in(state, stacked.name);
    check_row(stacked, held);
    const auto pieces = [&](Sizes own_capacity, Sizes capacity) {
      return pieces_of(stacked.type, {shape_of(held), own_capacity}, {stacked.shape, capacity},
                       stacked.batch_axis, row, padding_);
    };
    if (const auto* value = std::get_if<Value>(&held)) {
      for (const auto& [source, target, bytes] : pieces(value->shape(), stacked.shape))
        std::ranges::copy(value->bytes().subspan(source, bytes), &stacked.on_host[target]);
      continue;
    }
    const auto& tensor = std::get<DeviceTensor>(held);
    sources.push_back(tensor.memory->pending ? pool_->copy(tensor, runtime::Lifetime::run) : tensor);
    const runtime::DeviceMemory& from = *sources.back().memory;
    const runtime::DeviceMemory& to = *stacked.on_device.value().memory;
    for (const auto& [source, target, bytes] : pieces(from.capacity, to.capacity))
      copies.emplace_back(from.range.part(source, bytes), to.range.part(target, bytes));
  }
  if (copies.empty()) return;
  vk::Stream& stream = pool_->device().stream();
  for (const auto& [from, to] : copies) stream.copy(from, to);
  stream.flush();
}

RunState Stack::state() const {
  RunState state = shared_;
  for (const Stacked& stacked : stacked_) {
    runtime::hold(state, stacked.name,
                  stacked.on_device ? HeldValue(*stacked.on_device)
                                    : Value::copy_of(stacked.type, stacked.shape, stacked.on_host));
  }
  return state;
}

// A cache of fixed length has a capacity too, but never one between the reservation and its rounded form.
int64_t Stack::room(int64_t reserved) const {
  std::set<int64_t> capacities;
  for (const Stacked& stacked : stacked_) {
    const runtime::DeviceMemory* memory = stacked.on_device ? stacked.on_device->memory.get() : nullptr;
    if (memory != nullptr && memory->claimed > 0) capacities.insert(memory->capacity[memory->axis]);
  }
  const auto least = capacities.lower_bound(reserved);
  return least != capacities.end() ? *least : reserved;
}

}  // namespace pumice::generate
