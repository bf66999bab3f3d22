#pragma once

#include <nanobind/nanobind.h>

namespace pumice::python {

/// What the package needs to know of a Vulkan device.
void define_devices(nanobind::module_& module);

}  // namespace pumice::python
