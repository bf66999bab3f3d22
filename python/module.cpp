// pumice._core: the thin native half of the Python package. pumice/_session.py is its only caller.
#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <pumice/pumice.hpp>

#include "onnx/model.hpp"
#include "support/element_type.hpp"
#include "support/fail.hpp"

namespace nb = nanobind;

namespace pumice {
namespace {

using InputArray = nb::ndarray<nb::ro, nb::c_contig, nb::device::cpu>;
using OutputArray = nb::ndarray<nb::numpy>;

nb::dlpack::dtype dtype_of(ElementType type) {
  using enum nb::dlpack::dtype_code;
  const auto integer_code = is_signed(type) ? Int : UInt;
  const auto code = is_float(type) ? Float : is_integer(type) ? integer_code : Bool;
  return {static_cast<uint8_t>(code), static_cast<uint8_t>(8 * byte_size(type)), 1};
}

ElementType type_of(const InputArray& array) {
  using enum nb::dlpack::dtype_code;
  const auto code = static_cast<nb::dlpack::dtype_code>(array.dtype().code);
  if (code == Bool) return ElementType::boolean;
  const std::string family = code == Float ? "float" : code == Int ? "int" : "uint";
  const auto type = element_type_from_name(family + std::to_string(array.dtype().bits));
  ensure(type && dtype_of(*type) == array.dtype(), "_session.py refuses the types that Pumice lacks");
  return *type;
}

/// Valid while `array` lives.
Value view_of(const InputArray& array) {
  return {type_of(array),
          {array.shape_ptr(), array.shape_ptr() + array.ndim()},
          {static_cast<const std::byte*>(array.data()), array.nbytes()}};
}

/// Nothing else refers to the elements of an output, so NumPy may have them, and write to them.
OutputArray hand_over(Value output) {
  auto kept = std::make_unique<Value>(std::move(output));
  const nb::capsule owner(kept.get(), [](void* value) noexcept { delete static_cast<Value*>(value); });
  const Value& value = *kept.release();
  const std::vector<size_t> shape(value.shape().begin(), value.shape().end());
  auto* data = const_cast<std::byte*>(value.bytes().data());
  return {data, shape.size(), shape.data(), owner, nullptr, dtype_of(value.type())};
}

std::vector<OutputArray> run(Session& session, const std::vector<std::string>& output_names,
                             const std::map<std::string, InputArray>& arrays) {
  Feeds feeds;
  for (const auto& [name, array] : arrays) feeds.emplace(name, view_of(array));
  std::vector<Value> values;
  {
    const nb::gil_scoped_release unlocked;
    values = session.run(feeds, output_names);
  }
  std::vector<OutputArray> outputs;
  outputs.reserve(values.size());
  for (Value& value : values) outputs.push_back(hand_over(std::move(value)));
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
      .def_prop_ro("type",
                   [](const ValueInfo& info) { return onnx::data_type_name(static_cast<int>(info.type)); })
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
  pumice::define_session(module);
}
