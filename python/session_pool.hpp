// Several devices at once. pumice/_session_pool.py is the other half.
#pragma once

#include <nanobind/nanobind.h>

namespace pumice::python {

void define_session_pool(nanobind::module_& module);

}  // namespace pumice::python
