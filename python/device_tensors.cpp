#include "device_tensors.hpp"

#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/unique_ptr.h>
#include <nanobind/stl/vector.h>

#include <algorithm>

#include "runtime/device_values.hpp"
#include "runtime/session_opener.hpp"
#include "support/element_type.hpp"
#include "support/fail.hpp"
#include "values.hpp"

namespace nb = nanobind;

namespace pumice::python {
namespace {

void write(const DeviceTensor& tensor, const Value& value) {
  ensure(value.type() == tensor.value.type && value.shape() == tensor.value.shape,
         "OrtValue checks what it writes");
  const nb::gil_scoped_release unlocked;
  tensor.device.stream().upload(runtime::elements_of(tensor.value), value.bytes());
  tensor.device.stream().flush();  // Another thread may be the one to run with it.
}

Value read(const DeviceTensor& tensor) {
  const nb::gil_scoped_release unlocked;
  return runtime::download(tensor.device, tensor.value);
}

DeviceTensor upload(TensorPool& pool, nb::handle object) {
  const Value value = view_of(object);
  if (!is_numeric_tensor(value))
    fail<ArgumentError>("only a tensor of numbers can be on a device; use 'cpu'");
  DeviceTensor tensor = pool.allocate(value.type(), value.shape());
  write(tensor, value);
  return tensor;
}

std::unique_ptr<TensorPool> open_pool(const std::string& selection) {
  const nb::gil_scoped_release unlocked;
  const std::optional<vk::Device> device = runtime::device_for({.device = selection});
  return device ? std::make_unique<TensorPool>(*device) : nullptr;
}

}  // namespace

DeviceTensor TensorPool::allocate(ElementType type, const std::vector<int64_t>& shape) {
  const uint64_t bytes = runtime::bytes_to_bind(type, shape);
  const auto is_idle = [](const auto& buffer) { return buffer.use_count() == 1; };
  const std::scoped_lock lock(mutex_);
  auto found = std::ranges::find_if(buffers_, [&](const auto& buffer) {
    return is_idle(buffer) && bytes <= buffer->size() && buffer->size() <= 2 * bytes;
  });
  if (found == buffers_.end()) {
    std::erase_if(buffers_, is_idle);
    found = buffers_.insert(buffers_.end(), std::make_shared<vk::Buffer>(device_, bytes));
  }
  return {device_, *found, {type, shape, (*found)->range(0, bytes)}};
}

void define_device_tensors(nb::module_& module) {
  nb::class_<DeviceTensor>(module, "DeviceTensor")
      .def_prop_ro("type", [](const DeviceTensor& tensor) { return to_string(tensor.value.type); })
      .def_prop_ro("shape", [](const DeviceTensor& tensor) { return tensor.value.shape; })
      .def("read", [](const DeviceTensor& tensor) { return hand_over(read(tensor)); })
      .def("write", [](const DeviceTensor& tensor, nb::handle object) { write(tensor, view_of(object)); });
  nb::class_<TensorPool>(module, "TensorPool", nb::is_weak_referenceable())
      .def("upload", upload)
      .def("shares_device",
           [](const TensorPool& a, const TensorPool& b) { return a.device() == b.device(); });
  module.def("open_pool", open_pool);
}

}  // namespace pumice::python
