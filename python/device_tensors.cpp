#include "device_tensors.hpp"

#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/unique_ptr.h>
#include <nanobind/stl/vector.h>

#include "gil.hpp"
#include "runtime/device_values.hpp"
#include "runtime/session_opener.hpp"
#include "support/element_type.hpp"
#include "support/fail.hpp"
#include "values.hpp"

namespace nb = nanobind;

namespace pumice::python {
namespace {

using runtime::Resident;
using runtime::ResidentPool;

void write(Resident& tensor, nb::handle object) {
  const Value value = view_of(object);
  ensure(value.type() == tensor.type() && value.shape() == tensor.shape(), "OrtValue checks what it writes");
  make_writable(tensor);
  const Resident held = tensor;
  const Unlocked unlocked;
  held.device().stream().upload(runtime::elements_of(held.value()), value.bytes());
  held.device().stream().flush();  // Another thread may be the one to run with it.
}

Value read(const Resident& tensor) {
  const Resident held = tensor;  // NOLINT(performance-unnecessary-copy-initialization): it outlives the GIL.
  const Unlocked unlocked;
  return held.download();
}

Resident upload(ResidentPool& pool, nb::handle object) {
  const Value value = view_of(object);
  if (!is_numeric_tensor(value))
    fail<ArgumentError>("only a tensor of numbers can be on a device; use 'cpu'");
  const Unlocked unlocked;
  return pool.upload(value);
}

std::unique_ptr<ResidentPool> open_pool(const std::string& selection) {
  const Unlocked unlocked;
  const std::optional<vk::Device> device = runtime::device_for({.device = selection});
  return device ? std::make_unique<ResidentPool>(*device) : nullptr;
}

}  // namespace

void make_writable(Resident& tensor) {
  if (!tensor.is_exclusive()) tensor = ResidentPool(tensor.device()).copy(tensor);
}

void define_device_tensors(nb::module_& module) {
  nb::class_<Resident>(module, "DeviceTensor")
      .def_prop_ro("type", [](const Resident& tensor) { return to_string(tensor.type()); })
      .def_prop_ro("shape", &Resident::shape)
      .def("read", [](const Resident& tensor) { return hand_over(read(tensor)); })
      .def("write", write);
  nb::class_<ResidentPool>(module, "TensorPool", nb::is_weak_referenceable())
      .def("upload", upload)
      .def("shares_device",
           [](const ResidentPool& a, const ResidentPool& b) { return a.device() == b.device(); });
  module.def("open_pool", open_pool);
}

}  // namespace pumice::python
