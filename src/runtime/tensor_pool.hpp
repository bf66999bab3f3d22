// Makes, copies and reads tensors in device memory.
#pragma once

#include <atomic>
#include <mutex>
#include <pumice/session.hpp>

#include "support/device_tensor.hpp"

namespace pumice::runtime {

/// Slices of a KV cache that have not been written to its buffer yet; see passes/append.hpp.
struct PendingSlices {
  DeviceTensor slices;
  /// An int32 for each index of axis 0: where that row's slices begin.
  DeviceTensor starts;
  /// Whether the buffer has the slices after these. Otherwise they are zeros, whatever the buffer holds.
  bool keeps_rest;
};

/// The memory of a DeviceTensor. It may have spare capacity along one axis, as a KV cache has. A longer
/// tensor can then continue a shorter one in place, and the two share this object.
struct DeviceMemory {
  vk::Device device;
  vk::BufferRange range;
  /// Owns `range`. Null if an application does.
  std::shared_ptr<const vk::Buffer> buffer;
  /// The shape by which the elements are laid out, row-major. It differs from a tensor's only along `axis`.
  std::vector<int64_t> capacity;
  size_t axis;
  /// How many slices along `axis` belong to some tensor. 0 if the memory was not made to be continued, and
  /// -1 if it has pending slices.
  std::atomic<int64_t> claimed;
  /// Set if this is another view of the buffer of `base`. So every tensor that can see a buffer counts as an
  /// owner of the first object that was made for it.
  std::shared_ptr<DeviceMemory> base{};
  /// These take the place of the buffer's slices along `axis`.
  std::optional<PendingSlices> pending{};
};

/// The application's buffer must outlive the work that uses the result.
DeviceTensor borrowed(const vk::Device& device, const DeviceValue& value);
/// The range is all of the tensor's memory. It has the elements row-major only if `is_dense` holds.
inline DeviceValue as_device_value(const DeviceTensor& tensor) {
  return {tensor.type, tensor.shape, tensor.memory->range};
}

/// Whether the elements lie row-major at the start of the memory, with no spare capacity between them and
/// none pending.
bool is_dense(const DeviceTensor& tensor);
/// Whether the tensor is dense and no other shares its memory, so that its owner may overwrite it.
bool is_exclusive(const DeviceTensor& tensor);
/// The first elements of a dense tensor in another shape. The two share their memory.
DeviceTensor reshaped(const DeviceTensor& dense, std::vector<int64_t> shape);
/// Waits for the device.
Value download(const DeviceTensor& tensor);
/// Submits a copy into the first slices of `to`. Their capacities may differ along one axis at most. Waits
/// for the device if `from` has pending slices.
void copy_elements(const DeviceTensor& from, const DeviceTensor& to);

enum class Lifetime : uint8_t {
  /// The tensor ends with its run. It may get a much larger buffer than it needs, so that the pool never has
  /// more such buffers than were in use at one time.
  run,
  /// The tensor may be handed to the application, and so gets at most twice the memory that it needs.
  unlimited,
};

/// Hands a buffer out again once its tensor has gone. A session records its commands for each set of buffers
/// that it sees, so a loop whose buffers recur only replays a recording. Safe to use from several threads.
/// Each function submits its copies before it returns.
class TensorPool {
 public:
  explicit TensorPool(vk::Device device) : device_(std::move(device)) {}

  [[nodiscard]] const vk::Device& device() const { return device_; }
  /// The elements are undefined.
  DeviceTensor allocate(ElementType type, const std::vector<int64_t>& shape, Lifetime lifetime);
  /// For a tensor that takes the place of `other` with another shape. If `other` is a KV cache, the result
  /// has the same capacity along the cache's axis, and can be continued in place.
  DeviceTensor allocate_like(const DeviceTensor& other, const std::vector<int64_t>& shape);
  DeviceTensor upload(const Value& value, Lifetime lifetime);
  /// The copy is exclusive.
  DeviceTensor copy(const DeviceTensor& tensor, Lifetime lifetime);
  /// Returns a tensor that begins as `old` does and is `length` long along `axis`, laid out in the shape
  /// `capacity`. The caller writes the new slices. The result shares the memory of `old`, unless that is full
  /// or another tensor has continued `old` already.
  DeviceTensor continued(const DeviceTensor& old, size_t axis, int64_t length,
                         const std::vector<int64_t>& capacity, Lifetime lifetime);
  /// Like `continued`, but the result is `old` overlaid with the pending slices `added`, which the caller
  /// writes. The capacity must have room for those after `old`.
  ///
  /// If `writes_pending`, the caller also writes the pending slices of `old` to the result's buffer, and
  /// holds `old` until that is submitted. That changes nothing for `old`, so the buffer is shared unless some
  /// other tensor can see it.
  DeviceTensor overlaid(const DeviceTensor& old, bool writes_pending, PendingSlices added, size_t axis,
                        int64_t length, const std::vector<int64_t>& capacity, Lifetime lifetime);

  /// The bytes of all the tensors that `continued` and `overlaid` have had to copy.
  [[nodiscard]] int64_t copied_cache_bytes() const { return copied_cache_bytes_; }
  [[nodiscard]] int64_t temporary_bytes() const { return temporary_bytes_; }

 private:
  using SharedBuffer = std::shared_ptr<const vk::Buffer>;

  struct Lasting {
    SharedBuffer buffer;
    /// The value of `lasting_requests_` when it was last handed out.
    uint64_t last_use;
  };

  SharedBuffer lasting_buffer(uint64_t bytes);
  void drop_oldest_idle_buffers();
  SharedBuffer temporary_buffer(uint64_t bytes);

  vk::Device device_;
  std::mutex mutex_;
  uint64_t lasting_requests_ = 0;
  /// Both have the smallest first.
  std::vector<Lasting> lasting_;
  std::vector<SharedBuffer> temporaries_;
  std::atomic<int64_t> temporary_bytes_ = 0;
  std::atomic<int64_t> copied_cache_bytes_ = 0;
};

}  // namespace pumice::runtime
