// pumice._core: the thin native half of the Python package. Only the package itself calls it.
#include <nanobind/nanobind.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include <pumice/pumice.hpp>

#include <algorithm>

#include "device_tensors.hpp"
#include "devices.hpp"
#include "dlpack.hpp"
#include "generation.hpp"
#include "gil.hpp"
#include "runtime/internal_api.hpp"
#include "session_pool.hpp"
#include "timings.hpp"
#include "values.hpp"

namespace nb = nanobind;

namespace pumice {
namespace {

using python::decoded;
using python::feeds_of;
using python::Flag;
using python::interruptible;
using python::without_gil;

nb::list run(Session& session, const std::vector<std::string>& output_names, const nb::dict& inputs,
             const Flag* terminate) {
  const Feeds feeds = feeds_of(inputs);
  return python::hand_over(
      without_gil([&] { return session.run(feeds, output_names, interruptible(terminate)); }));
}

/// Returns the outputs that are on the host, in the model's order, and those that were kept.
nb::tuple run_bound(Session& session, const nb::dict& host_inputs, runtime::DeviceTensors inputs,
                    const std::map<std::string, DeviceTensor*>& outputs,
                    const std::vector<std::string>& to_keep, const Flag* terminate) {
  const Feeds feeds = feeds_of(host_inputs);
  runtime::Keeping keeping{std::move(inputs), {to_keep.begin(), to_keep.end()}};
  DeviceBindings bindings;
  std::vector<DeviceTensor> held;
  for (const auto& [name, tensor] : outputs) {
    internal::make_writable(*tensor);
    bindings.outputs.emplace(name, runtime::as_device_value(*tensor));
  }
  held.reserve(outputs.size());
  for (const auto& [name, tensor] : outputs) held.push_back(*tensor);
  const nb::list on_host = python::hand_over(without_gil(
      [&] { return internal::run_keeping(session, feeds, bindings, keeping, interruptible(terminate)); }));
  std::erase_if(keeping.values, [&](const auto& entry) { return !keeping.outputs.contains(entry.first); });
  return nb::make_tuple(on_host, std::move(keeping.values));
}

/// It works on a copy of the state, since other threads may reach that once the GIL is released.
nb::list run_with_state(Session& session, const nb::dict& inputs, RunState& state, const Flag* terminate) {
  const Feeds feeds = feeds_of(inputs);
  RunState next = state;
  const std::vector<Value> outputs =
      without_gil([&] { return session.run(feeds, next, interruptible(terminate)); });
  state = std::move(next);
  return python::hand_over(outputs);
}

SessionOptions session_options(const std::optional<std::string>& precision, const std::string& device,
                               const std::vector<std::string>& keep_fp32) {
  return {.precision = precision ? std::optional(internal::parse_precision(*precision)) : std::nullopt,
          .device = device,
          .keep_fp32 = keep_fp32};
}

/// A path arrives as bytes, because a file's name need not be UTF-8.
std::filesystem::path path_of(const nb::bytes& path) {
  return internal::path_named({path.c_str(), path.size()});
}

Session open_session(const onnx::Model& model, const SessionOptions& options, const nb::bytes& folder,
                     const python::Timings* timings) {
  const runtime::Hooks hooks{.on_timings = timings != nullptr ? timings->observer() : nullptr,
                             .is_cancelled = interruptible(nullptr).is_cancelled};
  return without_gil(
      [&, path = path_of(folder)] { return internal::open_session(model, options, hooks, path); });
}

void save_copy(const onnx::Model& model, const nb::bytes& original, const nb::bytes& path) {
  without_gil([&, from = path_of(original), to = path_of(path)] { internal::save_model(model, from, to); });
}

/// The model with these initializers in place of the inputs that have their names.
onnx::Model with_constants(onnx::Model model, const std::map<std::string, StoredValue>& constants) {
  std::erase_if(model.graph.inputs, [&](const auto& input) { return constants.contains(input.info.name); });
  for (const auto& [name, value] : constants) model.graph.initializers.push_back({name, value});
  return model;
}

std::vector<std::string> checksums(const nb::list& arrays) {
  std::vector<std::span<const std::byte>> contents;
  for (const nb::handle array : arrays) contents.push_back(python::view_of(array).bytes());
  return without_gil([&] { return internal::checksums(contents); });
}

std::optional<bool> is_compiled_for_fp16(const onnx::Model& model) {
  if (!model.compiled_with) return std::nullopt;
  return model.compiled_with->precision == Precision::fp16;
}

nb::tuple metadata_of(const Session& session) {
  const ModelMetadata& metadata = session.metadata();
  nb::dict properties;
  for (const auto& [key, value] : metadata.properties) properties[decoded(key)] = decoded(value);
  return nb::make_tuple(decoded(metadata.producer_name), decoded(metadata.domain), metadata.version,
                        decoded(metadata.description), decoded(metadata.graph_name),
                        decoded(metadata.graph_description), properties);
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
  define_error<CancelledError>(module, "CancelledError", base, "RunOptions.terminate ended the run.");
  define_error<InternalError>(module, "InternalError", base, "A fault in Pumice itself.");
}

void define_session(nb::module_& module) {
  nb::class_<Dimension>(module, "Dimension")
      .def_ro("size", &Dimension::size)
      .def_ro("name", &Dimension::name);
  nb::class_<ValueInfo>(module, "ValueInfo")
      .def_ro("name", &ValueInfo::name)
      .def_prop_ro("type", internal::type_name)
      .def_prop_ro("kind", [](const ValueInfo& info) { return python::name_of(info.kind); })
      .def_prop_ro("element_type", [](const ValueInfo& info) { return to_string(info.type); })
      .def_prop_ro("key_type",
                   [](const ValueInfo& info) {
                     return info.key_type ? std::optional(to_string(*info.key_type)) : std::nullopt;
                   })
      .def_ro("shape", &ValueInfo::shape);
  nb::class_<Flag>(module, "Flag")
      .def(nb::init<>())
      .def_prop_rw(
          "is_set", [](const Flag& flag) { return flag.is_set->load(); },
          [](Flag& flag, bool is_set) { *flag.is_set = is_set; });
  nb::class_<SessionOptions>(module, "Options")
      .def(nb::new_(&session_options), nb::arg().none(), nb::arg(), nb::arg());
  nb::class_<onnx::Model>(module, "Model")
      .def("open", open_session, nb::arg(), nb::arg(), nb::arg().none())
      .def("is_compiled_for_fp16", is_compiled_for_fp16)
      .def("save_copy", save_copy)
      .def("with_constants", with_constants);
  nb::class_<StoredValue>(module, "Constant").def(nb::new_([](nb::handle array) {
    const Value borrowed = python::view_of(array);
    return without_gil([&] { return internal::constant_of(borrowed); });
  }));
  module.def("checksums", checksums);
  nb::class_<Session>(module, "Session")
      .def("inputs", &Session::inputs)
      .def("defaulted_inputs", &Session::defaulted_inputs)
      .def("outputs", &Session::outputs)
      .def("metadata", metadata_of)
      .def("device_name", &Session::device_name)
      .def("stats", &Session::stats)
      .def("run", run, nb::arg(), nb::arg(), nb::arg().none())
      .def("run_bound", run_bound, nb::arg(), nb::arg(), nb::arg(), nb::arg(), nb::arg().none())
      .def("run_with_state", run_with_state, nb::arg(), nb::arg(), nb::arg().none());
  nb::class_<RunState>(module, "RunState")
      .def(nb::init<>())
      .def(nb::init<const RunState&>())
      .def("carry", &RunState::carry)
      .def("read", [](const RunState& state,
                      const std::string& input) { return python::hand_over(state.read(input)); })
      .def("forget", &RunState::forget);
  module.def("read_file", [](const nb::bytes& path, const nb::bytes& data_folder) {
    return without_gil([file = path_of(path), folder = path_of(data_folder)] {
      return internal::read_model_file(file, folder);
    });
  });
  module.def("read_bytes", [](const nb::bytes& model, const nb::bytes& data_folder) {
    const std::span bytes = std::as_bytes(std::span(model.c_str(), model.size()));
    return without_gil(
        [&, folder = path_of(data_folder)] { return internal::read_model_bytes(bytes, folder); });
  });
  module.def("set_seed", internal::set_seed);
}

}  // namespace
}  // namespace pumice

NB_MODULE(_core, module) {
  module.attr("version") = PUMICE_VERSION;
  pumice::python::watch_threads();
  pumice::define_errors(module);
  pumice::python::define_values(module);
  pumice::python::define_dlpack(module);
  pumice::python::define_devices(module);
  pumice::python::define_timings(module);
  pumice::python::define_device_tensors(module);
  pumice::define_session(module);
  pumice::python::define_session_pool(module);
  pumice::python::define_generation(module);
}
