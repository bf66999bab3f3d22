// Values as they cross into Python. pumice/_values.py is the other half.
#pragma once

#include <nanobind/nanobind.h>

#include <pumice/session.hpp>

namespace pumice::python {

/// From an array or a wrapped Value. The result may refer to the array, which must outlive it.
Value view_of(nanobind::handle object);
Feeds feeds_of(const nanobind::dict& inputs);
/// An array where NumPy has the type, and else a wrapped Value. Nothing else may refer to the elements.
nanobind::object hand_over(Value value);
nanobind::list hand_over(std::vector<Value> values);

/// Text from a model need not be UTF-8.
nanobind::str decoded(const std::string& text);
std::string_view name_of(ValueKind kind);

void define_values(nanobind::module_& module);

}  // namespace pumice::python
