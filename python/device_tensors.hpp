// Tensors that Python holds in device memory: the native half of OrtValue.
#pragma once

#include <nanobind/nanobind.h>

#include "runtime/resident.hpp"

namespace pumice::python {

/// Gives the tensor memory of its own if it shares any, so that writing it changes no other. Needs the GIL.
void make_writable(runtime::Resident& tensor);

void define_device_tensors(nanobind::module_& module);

}  // namespace pumice::python
