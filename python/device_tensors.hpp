// Tensors that Python holds in device memory: the native half of OrtValue.
#pragma once

#include <nanobind/nanobind.h>

#include <pumice/session.hpp>

namespace pumice::python {

struct DeviceTensor {
  vk::Device device;
  std::shared_ptr<const vk::Buffer> buffer;
  DeviceValue value;
};

/// Hands a buffer out again once its tensor has gone. A session records commands for each set of buffers that
/// it sees, so a loop whose buffers recur only replays. Safe to use from several threads.
class TensorPool {
 public:
  explicit TensorPool(vk::Device device) : device_(std::move(device)) {}

  [[nodiscard]] const vk::Device& device() const { return device_; }
  /// Its elements are undefined.
  DeviceTensor allocate(ElementType type, const std::vector<int64_t>& shape);

 private:
  vk::Device device_;
  std::mutex mutex_;
  std::vector<std::shared_ptr<const vk::Buffer>> buffers_;
};

void define_device_tensors(nanobind::module_& module);

}  // namespace pumice::python
