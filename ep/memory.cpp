#include "memory.hpp"

#include <new>
#include <utility>

#include "runtime/internal_api.hpp"
#include "support/parallel.hpp"

namespace pumice::ep {
namespace {

/// That of ONNX Runtime's own allocator for the CPU.
constexpr std::align_val_t kBlockAlignment{64};

const std::byte* end_of(std::span<const std::byte> range) { return range.data() + range.size(); }

}  // namespace

Elements::Elements(Value on_host, std::shared_ptr<IsReadByHost> is_read_by_host)
    : on_host_(std::move(on_host)), is_read_by_host_(std::move(is_read_by_host)) {}

Elements::Elements(DeviceTensor on_device, std::shared_ptr<IsReadByHost> is_read_by_host)
    : on_device_(std::move(on_device)), is_read_by_host_(std::move(is_read_by_host)) {}

Elements::~Elements() {
  if (!was_read_by_host_ && !was_input_) report_use();
}

void Elements::report_use() {
  if (is_read_by_host_) *is_read_by_host_ = was_read_by_host_;
}

std::span<const std::byte> Elements::host_bytes() {
  if (!on_host_) on_host_ = internal::download_tensor(on_device_.value());
  return on_host_->bytes();
}

void Elements::copy_to(std::span<std::byte> bytes) {
  const std::scoped_lock lock(mutex_);
  was_read_by_host_ = true;
  report_use();
  if (const std::span<const std::byte> own = host_bytes(); own.data() != bytes.data())
    copy_in_parallel(own, bytes);
}

std::optional<DeviceTensor> Elements::on_device() {
  const std::scoped_lock lock(mutex_);
  return on_device_;
}

std::variant<Value, DeviceTensor> Elements::as_input(const Value& form, runtime::TensorPool& pool) {
  const std::scoped_lock lock(mutex_);
  const bool is_used_again = std::exchange(was_input_, true);
  if (!is_used_again) report_use();
  if (on_device_ && on_device_->memory->device == pool.device() && on_device_->type == form.type() &&
      on_device_->shape == form.shape()) {
    return *on_device_;
  }
  Value value(form.type(), form.shape(), host_bytes());
  if (!is_used_again || value.size() <= kMostElementsOnHost) return value;
  return on_device_.emplace(internal::upload_tensor(pool, value));
}

Memory& Memory::of_process() {
  // Never destroyed, since ONNX Runtime may free a tensor after static objects are gone.
  static auto* const kMemory = new Memory();
  return *kMemory;
}

void* Memory::allocate(size_t bytes) noexcept {
  if (bytes == 0) return nullptr;
  // The system gives a large block its pages only when they are written, and most never are.
  auto* block = static_cast<std::byte*>(::operator new(bytes, kBlockAlignment, std::nothrow));
  if (block == nullptr) return nullptr;
  try {
    const std::scoped_lock lock(mutex_);
    block_starts_.emplace(block + bytes, block);
    return block;
  } catch (const std::exception&) {
    ::operator delete(block, kBlockAlignment);
    return nullptr;
  }
}

void Memory::release(void* block) noexcept {
  if (block == nullptr) return;
  {
    const std::scoped_lock lock(mutex_);
    const auto found = block_starts_.upper_bound(static_cast<const std::byte*>(block));
    assigned_.erase(assigned_.upper_bound(found->second), assigned_.upper_bound(found->first));
    block_starts_.erase(found);
  }
  ::operator delete(block, kBlockAlignment);
}

std::shared_ptr<Elements> Memory::find(std::span<const std::byte> range) {
  if (range.empty()) return nullptr;
  const std::scoped_lock lock(mutex_);
  const auto found = assigned_.find(end_of(range));
  if (found != assigned_.end() && found->second.range.data() == range.data()) return found->second.elements;
  unassign(range, false);
  return nullptr;
}

void Memory::assign(std::span<std::byte> range, std::shared_ptr<Elements> elements) {
  if (range.empty()) return;
  std::unique_lock lock(mutex_);
  const auto block = block_starts_.lower_bound(end_of(range));
  if (block == block_starts_.end() || std::less()(range.data(), block->second)) {
    lock.unlock();
    elements->copy_to(range);
    return;
  }
  unassign(range, true);
  assigned_.emplace(end_of(range), Assigned{range, std::move(elements)});
}

void Memory::unassign(std::span<const std::byte> range, bool is_overwritten) {
  const std::less<> is_before;
  auto next = assigned_.upper_bound(range.data());
  while (next != assigned_.end() && is_before(next->second.range.data(), end_of(range))) {
    const auto& [own_range, elements] = next->second;
    const bool is_covered =
        !is_before(own_range.data(), range.data()) && !is_before(end_of(range), next->first);
    if (!is_overwritten || !is_covered) elements->copy_to(own_range);
    next = assigned_.erase(next);
  }
}

}  // namespace pumice::ep
