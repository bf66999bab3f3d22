#include "runtime/resident.hpp"

#include <algorithm>
#include <utility>

#include "runtime/device_values.hpp"
#include "support/element_type.hpp"

namespace pumice::runtime {

bool Resident::is_dense() const {
  return room_->shape == shape_ || element_count(std::span(shape_).first(room_->axis)) == 1;
}

Value Resident::download() const {
  return runtime::download(device(), (is_dense() ? *this : ResidentPool(device()).copy(*this)).value());
}

void Resident::copy_to(const Resident& other) const {
  if (element_count(shape_) == 0) return;
  const size_t axis = room_->shape == shape_ ? other.room_->axis : room_->axis;
  const auto bytes_from_axis = [&](const std::vector<int64_t>& shape) {
    return byte_count(type_, element_count(std::span(shape).subspan(axis)));
  };
  const uint64_t bytes = bytes_from_axis(shape_);
  for (int64_t row = 0; row < element_count(std::span(shape_).first(axis)); ++row) {
    device().stream().copy(buffer()->range(row * bytes_from_axis(room_->shape), bytes),
                           other.buffer()->range(row * bytes_from_axis(other.room_->shape), bytes));
  }
  device().stream().flush();
}

Resident ResidentPool::allocate(ElementType type, const std::vector<int64_t>& shape) {
  const uint64_t bytes = bytes_to_bind(type, shape);
  const auto is_idle = [](const auto& buffer) { return buffer.use_count() == 1; };
  const std::scoped_lock lock(mutex_);
  auto found = std::ranges::find_if(buffers_, [&](const auto& buffer) {
    return is_idle(buffer) && bytes <= buffer->size() && buffer->size() <= 2 * bytes;
  });
  if (found == buffers_.end()) {
    std::erase_if(buffers_, is_idle);
    found = buffers_.insert(buffers_.end(), std::make_shared<vk::Buffer>(device_, bytes));
  }
  return {type, shape, std::make_shared<Resident::Room>(device_, *found, shape, 0, 0)};
}

Resident ResidentPool::upload(const Value& value) {
  Resident tensor = allocate(value.type(), value.shape());
  device_.stream().upload(elements_of(tensor.value()), value.bytes());
  device_.stream().flush();
  return tensor;
}

Resident ResidentPool::copy(const Resident& tensor) {
  Resident copied = allocate(tensor.type(), tensor.shape());
  tensor.copy_to(copied);
  return copied;
}

Resident ResidentPool::continued(const Resident& old, size_t axis, int64_t length,
                                 const std::vector<int64_t>& room) {
  std::vector<int64_t> shape = old.shape();
  int64_t used = std::exchange(shape[axis], length);
  const bool is_same_axis = old.room_->axis == axis;
  if (is_same_axis && old.room_->shape == room && old.room_->used.compare_exchange_strong(used, length))
    return {old.type(), std::move(shape), old.room_};

  // A first room may be wanted in every run. A later one is outgrown for good, and the pool would only hold
  // it.
  const auto buffer = old.room_->used == 0
                          ? allocate(old.type(), room).buffer()
                          : std::make_shared<const vk::Buffer>(device_, bytes_to_bind(old.type(), room));
  Resident moved(old.type(), std::move(shape),
                 std::make_shared<Resident::Room>(device_, buffer, room, axis, length));
  (is_same_axis || old.room_->shape == old.shape() ? old : copy(old)).copy_to(moved);
  return moved;
}

}  // namespace pumice::runtime
