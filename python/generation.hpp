// The generation loop. pumice/_generate.py is the other half.
#pragma once

#include <nanobind/nanobind.h>

namespace pumice::python {

void define_generation(nanobind::module_& module);

}  // namespace pumice::python
