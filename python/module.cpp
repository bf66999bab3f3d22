// pumice._core: the thin native half of the Python package. Only the package itself calls it.
#include <nanobind/nanobind.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include <pumice/pumice.hpp>

#include "onnx/type_proto.hpp"
#include "values.hpp"

namespace nb = nanobind;

namespace pumice {
namespace {

nb::list run(Session& session, const std::vector<std::string>& output_names, const nb::dict& inputs) {
  Feeds feeds;
  for (const auto& [name, object] : inputs)
    feeds.emplace(nb::cast<std::string>(name), python::view_of(object));
  std::vector<Value> values;
  {
    const nb::gil_scoped_release unlocked;
    values = session.run(feeds, output_names);
  }
  nb::list outputs;
  for (Value& value : values) outputs.append(python::hand_over(std::move(value)));
  return outputs;
}

template <class Source>
Session open_session(const Source& model, bool fp16, const std::string& device) {
  const nb::gil_scoped_release unlocked;
  return Session(model, {.precision = fp16 ? Precision::fp16 : Precision::model, .device = device});
}

template <class ErrorType>
nb::object define_error(nb::module_& module, const char* name, nb::handle bases, const char* meaning) {
  nb::object error = nb::exception<ErrorType>(module, name, bases);
  error.attr("__module__") = "pumice";
  error.attr("__doc__") = meaning;
  return error;
}

void define_errors(nb::module_& module) {
  // The base comes first, because the last one defined is tried first.
  const nb::object base = define_error<Error>(module, "Error", PyExc_Exception, "Any error of Pumice's.");
  define_error<ModelError>(module, "ModelError", base, "The model is missing, damaged or invalid.");
  define_error<UnsupportedError>(module, "UnsupportedError", base, "Pumice or the device lacks a feature.");
  define_error<ArgumentError>(module, "ArgumentError", nb::make_tuple(base, nb::handle(PyExc_ValueError)),
                              "An input, option or setting is wrong.");
  define_error<DeviceError>(module, "DeviceError", base, "There is no usable device, or it failed.");
  define_error<InternalError>(module, "InternalError", base, "A fault in Pumice itself.");
}

void define_session(nb::module_& module) {
  nb::class_<Dimension>(module, "Dimension")
      .def_ro("size", &Dimension::size)
      .def_ro("name", &Dimension::name);
  nb::class_<ValueInfo>(module, "ValueInfo")
      .def_ro("name", &ValueInfo::name)
      .def_prop_ro("type", onnx::onnx_type_name)
      .def_prop_ro("kind", [](const ValueInfo& info) { return python::name_of(info.kind); })
      .def_prop_ro("element_type", [](const ValueInfo& info) { return to_string(info.type); })
      .def_prop_ro("key_type",
                   [](const ValueInfo& info) {
                     return info.key_type ? std::optional(to_string(*info.key_type)) : std::nullopt;
                   })
      .def_ro("shape", &ValueInfo::shape);
  nb::class_<Session>(module, "Session")
      .def("inputs", &Session::inputs)
      .def("outputs", &Session::outputs)
      .def("device_name", &Session::device_name)
      .def("stats", &Session::stats)
      .def("run", run);
  // A path arrives as bytes, because a file's name need not be UTF-8.
  module.def("open_file", [](const nb::bytes& path, bool fp16, const std::string& device) {
    return open_session(std::filesystem::path(std::string(path.c_str(), path.size())), fp16, device);
  });
  module.def("open_bytes", [](const nb::bytes& model, bool fp16, const std::string& device) {
    return open_session(std::as_bytes(std::span(model.c_str(), model.size())), fp16, device);
  });
}

}  // namespace
}  // namespace pumice

NB_MODULE(_core, module) {
  module.attr("version") = PUMICE_VERSION;
  pumice::define_errors(module);
  pumice::python::define_values(module);
  pumice::define_session(module);
}
