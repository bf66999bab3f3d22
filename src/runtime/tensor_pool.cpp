#include "runtime/tensor_pool.hpp"

#include <algorithm>
#include <utility>

#include "runtime/device_values.hpp"
#include "support/element_type.hpp"

namespace pumice::runtime {
namespace {

bool is_idle(const std::shared_ptr<const vk::Buffer>& buffer) { return buffer.use_count() == 1; }

/// If so, the place of an element does not depend on the capacity along `axis`.
bool is_outermost(const std::vector<int64_t>& shape, size_t axis) {
  return element_count(std::span(shape).first(axis)) == 1;
}

std::shared_ptr<DeviceMemory> base_of(const DeviceTensor& tensor) {
  return tensor.memory->base ? tensor.memory->base : tensor.memory;
}

/// The bytes of one index of the axes before `axis`.
uint64_t bytes_from_axis(ElementType type, const std::vector<int64_t>& shape, size_t axis) {
  return byte_count(type, element_count(std::span(shape).subspan(axis)));
}

void copy_with_pending(const DeviceTensor& from, const PendingSlices& pending, const DeviceTensor& to) {
  const DeviceMemory& source = *from.memory;
  const size_t axis = source.axis;
  const int64_t length = from.shape[axis];
  const int64_t count = pending.slices.shape[axis];
  const uint64_t slice = bytes_from_axis(from.type, from.shape, axis + 1);
  const Value starts = download(pending.starts);
  vk::Stream& stream = source.device.stream();
  // The source of all the zeros is a buffer on the device, since they may be most of a large cache.
  const vk::Buffer zeros = pending.keeps_rest ? vk::Buffer() : vk::Buffer(source.device, length * slice);
  if (!pending.keeps_rest)
    stream.upload(zeros.range(),
                  [](uint64_t, std::span<std::byte> bytes) { std::ranges::fill(bytes, std::byte{0}); });

  const int64_t lines = element_count(std::span(from.shape).first(axis));
  for (int64_t line = 0; line < lines; ++line) {
    const int64_t row = line / (lines / from.shape[0]);
    const int64_t start = std::max<int64_t>(std::min(element_as_int(starts, row), length - count), 0);
    const int64_t end = std::min(start + count, length);
    const auto copy = [&](const vk::BufferRange& origin, int64_t origin_slice, int64_t first, int64_t last) {
      const uint64_t bytes = (last - first) * slice;
      const uint64_t offset = ((line * to.memory->capacity[axis]) + first) * slice;
      if (bytes > 0)
        stream.copy(origin.part(origin_slice * slice, bytes), to.memory->range.part(offset, bytes));
    };
    copy(source.range, line * source.capacity[axis], 0, start);
    copy(pending.slices.memory->range, line * count, start, end);
    if (pending.keeps_rest) {
      copy(source.range, (line * source.capacity[axis]) + end, end, length);
    } else {
      copy(zeros.range(), 0, end, length);
    }
  }
  stream.flush();
}

}  // namespace

DeviceTensor borrowed(const vk::Device& device, const DeviceValue& value) {
  return {value.type, value.shape,
          std::make_shared<DeviceMemory>(device, value.range, nullptr, value.shape, 0, 0)};
}

bool is_dense(const DeviceTensor& tensor) {
  const DeviceMemory& memory = *tensor.memory;
  return !memory.pending && (memory.capacity == tensor.shape || is_outermost(tensor.shape, memory.axis));
}

bool is_exclusive(const DeviceTensor& tensor) {
  return tensor.memory.use_count() == 1 && !tensor.memory->base && tensor.memory->capacity == tensor.shape;
}

DeviceTensor reshaped(const DeviceTensor& dense, std::vector<int64_t> shape) {
  const DeviceMemory& memory = *dense.memory;
  auto view =
      std::make_shared<DeviceMemory>(memory.device, memory.range, memory.buffer, shape, 0, 0, base_of(dense));
  return {dense.type, std::move(shape), std::move(view)};
}

Value download(const DeviceTensor& tensor) {
  const vk::Device& device = tensor.memory->device;
  const DeviceTensor dense = is_dense(tensor) ? tensor : TensorPool(device).copy(tensor, Lifetime::run);
  const vk::BufferRange elements = elements_of(as_device_value(dense));
  std::vector<std::byte> bytes(elements.size());
  device.stream().download(elements, bytes);
  return adopt_bytes(tensor.type, tensor.shape, std::move(bytes));
}

void copy_elements(const DeviceTensor& from, const DeviceTensor& to) {
  if (element_count(from.shape) == 0) return;
  const DeviceMemory& source = *from.memory;
  if (source.pending) return copy_with_pending(from, *source.pending, to);
  const DeviceMemory& target = *to.memory;
  const size_t axis = source.capacity == from.shape ? target.axis : source.axis;
  const uint64_t bytes = bytes_from_axis(from.type, from.shape, axis);
  vk::Stream& stream = source.device.stream();
  for (int64_t row = 0; row < element_count(std::span(from.shape).first(axis)); ++row) {
    stream.copy(source.range.part(row * bytes_from_axis(from.type, source.capacity, axis), bytes),
                target.range.part(row * bytes_from_axis(from.type, target.capacity, axis), bytes));
  }
  stream.flush();
}

// Of equal buffers the first idle one is taken, so that the same requests get the same buffers again.
TensorPool::SharedBuffer TensorPool::lasting_buffer(uint64_t bytes) {
  const std::scoped_lock lock(mutex_);
  const auto first_above = [&](uint64_t size) {
    return std::ranges::upper_bound(lasting_, size, {},
                                    [](const Lasting& each) { return each.buffer->size(); });
  };
  const auto too_large = first_above(2 * bytes);
  auto found = std::find_if(first_above(bytes - 1), too_large,
                            [](const Lasting& each) { return is_idle(each.buffer); });
  if (found == too_large) {
    drop_oldest_idle_buffers();
    found = lasting_.insert(first_above(bytes), {std::make_shared<vk::Buffer>(device_, bytes), 0});
  }
  found->last_use = ++lasting_requests_;
  return found->buffer;
}

// Work that alternates between two sets of buffers, as between a batch's prefill and its steps, should find
// both again. So some idle buffers stay, but no more bytes than are in use.
void TensorPool::drop_oldest_idle_buffers() {
  constexpr uint64_t kMostIdlePartOfMemory = 16;
  std::map<uint64_t, uint64_t> idle_by_last_use;
  uint64_t idle = 0;
  uint64_t busy = 0;
  for (const auto& [buffer, last_use] : lasting_) {
    if (is_idle(buffer)) {
      idle += idle_by_last_use[last_use] = buffer->size();
    } else {
      busy += buffer->size();
    }
  }
  const uint64_t allowed = std::min(busy, device_.capabilities().memory_bytes / kMostIdlePartOfMemory);
  uint64_t newest_dropped = 0;
  for (auto oldest = idle_by_last_use.begin(); idle > allowed; ++oldest) {
    newest_dropped = oldest->first;
    idle -= oldest->second;
  }
  std::erase_if(lasting_,
                [&](const Lasting& each) { return each.last_use <= newest_dropped && is_idle(each.buffer); });
}

TensorPool::SharedBuffer TensorPool::temporary_buffer(uint64_t bytes) {
  const std::scoped_lock lock(mutex_);
  const auto large_enough = [&] {
    return std::ranges::lower_bound(temporaries_, bytes, {}, &vk::Buffer::size);
  };
  if (const auto found = std::find_if(large_enough(), temporaries_.end(), is_idle);
      found != temporaries_.end())
    return *found;
  // The new buffer replaces the largest idle one, and is so much larger that a rising size seldom needs
  // another.
  const auto outgrown =
      std::find_if(std::make_reverse_iterator(large_enough()), temporaries_.rend(), is_idle);
  if (outgrown != temporaries_.rend()) {
    const uint64_t before = (*outgrown)->size();
    bytes = std::max(bytes, std::min(before + (before / 2), device_.capabilities().limits.allocation_bytes));
    temporaries_.erase(std::prev(outgrown.base()));
    temporary_bytes_ -= static_cast<int64_t>(before);
  }
  const auto added = temporaries_.insert(large_enough(), std::make_shared<vk::Buffer>(device_, bytes));
  temporary_bytes_ += static_cast<int64_t>(bytes);
  return *added;
}

DeviceTensor TensorPool::allocate(ElementType type, const std::vector<int64_t>& shape, Lifetime lifetime) {
  const uint64_t bytes = bytes_to_bind(type, shape);
  const SharedBuffer buffer = lifetime == Lifetime::run ? temporary_buffer(bytes) : lasting_buffer(bytes);
  return {type, shape, std::make_shared<DeviceMemory>(device_, buffer->range(), buffer, shape, 0, 0)};
}

DeviceTensor TensorPool::allocate_like(const DeviceTensor& other, const std::vector<int64_t>& shape) {
  if (other.memory->claimed == 0) return allocate(other.type, shape, Lifetime::unlimited);
  const size_t axis = other.memory->axis;
  std::vector<int64_t> capacity = shape;
  capacity[axis] = std::max(shape[axis], other.memory->capacity[axis]);
  const SharedBuffer buffer = lasting_buffer(bytes_to_bind(other.type, capacity));
  return {other.type, shape,
          std::make_shared<DeviceMemory>(device_, buffer->range(), buffer, capacity, axis, shape[axis])};
}

DeviceTensor TensorPool::upload(const Value& value, Lifetime lifetime) {
  DeviceTensor tensor = allocate(value.type(), value.shape(), lifetime);
  device_.stream().upload(elements_of(as_device_value(tensor)), value.bytes());
  device_.stream().flush();
  return tensor;
}

DeviceTensor TensorPool::copy(const DeviceTensor& tensor, Lifetime lifetime) {
  DeviceTensor copied = allocate(tensor.type, tensor.shape, lifetime);
  copy_elements(tensor, copied);
  return copied;
}

DeviceTensor TensorPool::continued(const DeviceTensor& old, size_t axis, int64_t length,
                                   const std::vector<int64_t>& capacity, Lifetime lifetime) {
  DeviceMemory& memory = *old.memory;
  std::vector<int64_t> shape = old.shape;
  int64_t claimed = std::exchange(shape[axis], length);
  const uint64_t bytes = bytes_to_bind(old.type, capacity);
  const bool may_use_whole_buffer = lifetime == Lifetime::run && is_outermost(shape, axis);
  const bool fits = memory.buffer && memory.axis == axis &&
                    (memory.capacity == capacity || (may_use_whole_buffer && bytes <= memory.range.size()));
  if (fits && memory.claimed.compare_exchange_strong(claimed, length))
    return {old.type, std::move(shape), old.memory};

  SharedBuffer buffer;
  if (lifetime == Lifetime::run) {
    // With doubling, all the copies of a tensor that grows in a loop move no more bytes than its last size.
    const uint64_t doubled = std::min(2 * bytes, device_.capabilities().limits.allocation_bytes);
    buffer = temporary_buffer(may_use_whole_buffer ? std::max(bytes, doubled) : bytes);
  } else {
    // Every new sequence needs a buffer of the first capacity, so that one comes from the pool. A larger
    // buffer is outgrown for good, and the pool would only hold on to it.
    buffer = memory.claimed == 0 ? lasting_buffer(bytes) : std::make_shared<const vk::Buffer>(device_, bytes);
  }
  DeviceTensor moved{
      old.type, std::move(shape),
      std::make_shared<DeviceMemory>(device_, buffer->range(), buffer, capacity, axis, length)};
  const bool differs_only_along_axis =
      memory.axis == axis || (memory.capacity == old.shape && !memory.pending);
  copy_elements(differs_only_along_axis ? old : copy(old, lifetime), moved);
  copied_cache_bytes_ += static_cast<int64_t>(byte_count(old.type, element_count(old.shape)));
  return moved;
}

DeviceTensor TensorPool::overlaid(const DeviceTensor& old, bool writes_pending, PendingSlices added,
                                  size_t axis, int64_t length, const std::vector<int64_t>& capacity,
                                  Lifetime lifetime) {
  const DeviceMemory& memory = *old.memory;
  std::shared_ptr<DeviceMemory> base;
  if (writes_pending && memory.capacity == capacity && memory.base.use_count() == 1) {
    base = memory.base;
  } else {
    DeviceTensor source = old;
    // Leaving the pending slices to the caller saves a wait for their starts.
    if (writes_pending)
      source.memory =
          std::make_shared<DeviceMemory>(device_, memory.range, memory.buffer, memory.capacity, axis, -1);
    // This claims all the spare capacity, so nothing can append to the buffer any more.
    base = base_of(continued(source, axis, capacity[axis], capacity, lifetime));
  }
  std::vector<int64_t> shape = old.shape;
  shape[axis] = length;
  return {old.type, std::move(shape),
          std::make_shared<DeviceMemory>(device_, base->range, base->buffer, capacity, axis, -1, base,
                                         std::move(added))};
}

}  // namespace pumice::runtime
