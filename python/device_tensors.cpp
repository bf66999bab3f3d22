#include "device_tensors.hpp"

#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/unique_ptr.h>
#include <nanobind/stl/vector.h>

#include "gil.hpp"
#include "runtime/internal_api.hpp"
#include "values.hpp"

namespace nb = nanobind;

namespace pumice::python {
namespace {

using runtime::TensorPool;

void write(DeviceTensor& tensor, nb::handle object) {
  const Value value = view_of(object);
  internal::make_writable(tensor);
  const DeviceTensor held = tensor;
  const Unlocked unlocked;
  internal::overwrite_tensor(held, value);
}

Value read(const DeviceTensor& tensor) {
  // NOLINTNEXTLINE(performance-unnecessary-copy-initialization): the copy outlives the GIL.
  const DeviceTensor held = tensor;
  const Unlocked unlocked;
  return internal::download_tensor(held);
}

DeviceTensor upload(TensorPool& pool, nb::handle object) {
  const Value value = view_of(object);
  const Unlocked unlocked;
  return internal::upload_tensor(pool, value);
}

std::unique_ptr<TensorPool> open_pool(const std::string& selection) {
  const Unlocked unlocked;
  return internal::open_tensor_pool(selection);
}

}  // namespace

void define_device_tensors(nb::module_& module) {
  nb::class_<DeviceTensor>(module, "DeviceTensor")
      .def_prop_ro("type", [](const DeviceTensor& tensor) { return to_string(tensor.type); })
      .def_ro("shape", &DeviceTensor::shape)
      .def("read", [](const DeviceTensor& tensor) { return hand_over(read(tensor)); })
      .def("write", write);
  nb::class_<TensorPool>(module, "TensorPool", nb::is_weak_referenceable())
      .def("upload", upload)
      .def("capabilities", [](const TensorPool& pool) { return pool.device().capabilities(); })
      .def("shares_device",
           [](const TensorPool& a, const TensorPool& b) { return a.device() == b.device(); });
  module.def("open_pool", open_pool);
}

}  // namespace pumice::python
