#include "devices.hpp"

#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include <pumice/vk.hpp>

#include "gil.hpp"

namespace nb = nanobind;

namespace pumice::python {

void define_devices(nb::module_& module) {
  using vk::Capabilities;
  nb::class_<Capabilities>(module, "Capabilities")
      .def_ro("name", &Capabilities::name)
      .def_prop_ro("kind", [](const Capabilities& device) { return to_string(device.kind); })
      .def_prop_ro("vendor", [](const Capabilities& device) { return to_string(device.vendor); })
      .def_ro("vendor_id", &Capabilities::vendor_id)
      .def_ro("device_id", &Capabilities::device_id)
      .def_prop_ro(
          "uuid",
          [](const Capabilities& device) { return nb::bytes(device.uuid.data(), device.uuid.size()); })
      .def_ro("timestamps", &Capabilities::timestamps);
  nb::class_<vk::Instance>(module, "Instance")
      .def(nb::new_([] { return without_gil([] { return vk::Instance(); }); }))
      .def("devices", [](const vk::Instance& instance) { return instance.devices(); });
}

}  // namespace pumice::python
