#pragma once

#include <nanobind/nanobind.h>

namespace pumice::python {

/// The parts of DLPack that NumPy lacks: bare capsules, and bfloat16.
void define_dlpack(nanobind::module_& module);

}  // namespace pumice::python
