#include "session_pool.hpp"

#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include <pumice/session_pool.hpp>

#include "gil.hpp"
#include "runtime/session_opener.hpp"
#include "support/element_type.hpp"
#include "support/fail.hpp"
#include "support/parallel.hpp"
#include "support/settings.hpp"
#include "values.hpp"
#include "vk/private_api.hpp"
#include "vk/selection.hpp"

namespace nb = nanobind;

namespace pumice::python {
namespace {

struct Request {
  std::future<std::vector<Value>> result;
  Flag is_abandoned;
};

/// The index, UUID and vendor.
using ListedDevice = std::tuple<size_t, std::string, std::string_view>;

/// Those that PUMICE_DEVICE allows, the best first.
std::vector<ListedDevice> ranked_devices(bool only_the_best_kind) {
  const vk::Instance instance;
  const std::vector<vk::Capabilities>& devices = instance.devices();
  const std::vector<size_t> ranked = vk::detail::rank_devices(devices, read_settings().device);
  std::vector<ListedDevice> listed;
  for (const size_t index : ranked) {
    const vk::Capabilities& device = devices[index];
    const vk::DeviceKind best = devices[ranked.front()].kind;
    if (device.kind == best || (!only_the_best_kind && device.kind != vk::DeviceKind::software))
      listed.emplace_back(index, vk::detail::uuid_of(device), to_string(device.vendor));
  }
  return listed;
}

/// Each entry gets a logical device of its own, also where two name one GPU.
SessionPool open_pool(const onnx::Model& model, const SessionOptions& common,
                      const std::vector<std::string>& devices, const std::stop_token& stop) {
  const runtime::Hooks hooks{.is_cancelled = [&] { return stop.stop_requested(); }};
  std::vector<std::optional<Session>> opened(devices.size());
  parallel_for(devices.size(), [&](size_t i) {
    SessionOptions options = common;
    options.device = devices[i];
    if (devices[i] != runtime::kReferenceDevice) options.vulkan_device = vk::Instance().device(devices[i]);
    opened[i] = runtime::SessionOpener::open(model, options, hooks);
  });
  std::vector<Session> sessions;
  sessions.reserve(opened.size());
  for (std::optional<Session>& session : opened) sessions.push_back(std::move(session).value());
  return SessionPool(std::move(sessions));
}

/// The GIL guards it. The workers never ask for that, since they have their own copies of the inputs.
class Pool {
 public:
  Pool(const onnx::Model& model, const SessionOptions& options, const std::vector<std::string>& devices)
      : pool_(without_gil([&, is_cancelled = interruptible(nullptr).is_cancelled] {
          CancellableTask<SessionPool> opening(
              [&](const std::stop_token& stop) { return open_pool(model, options, devices, stop); });
          return opening.get(is_cancelled);
        })) {}

  SessionPool& open() {
    if (!pool_) fail<ArgumentError>("the pool is closed");
    return *pool_;
  }

  void close() { pool_.reset(); }

  Request submit(const std::vector<std::string>& output_names, const nb::dict& inputs,
                 const Flag* terminate) {
    Feeds feeds = feeds_of(inputs);
    without_gil([&] {
      for (auto& [name, value] : feeds) value = deep_copy(value);
    });
    const Flag is_abandoned;
    const auto is_cancelled = [is_abandoned, terminate = terminate != nullptr ? *terminate : Flag()] {
      return *is_abandoned.is_set || *terminate.is_set;
    };
    return {open().submit(std::move(feeds), output_names, {is_cancelled}), is_abandoned};
  }

 private:
  std::optional<SessionPool> pool_;
};

nb::list wait_for(Request& request) {
  const RunOptions options = interruptible(nullptr);
  return hand_over(without_gil([&] { return wait_unless_cancelled(request.result, options.is_cancelled); }));
}

}  // namespace

void define_session_pool(nb::module_& module) {
  // In a pool, a slower kind of device would only hold up the results that follow its own.
  module.def("best_devices", [] { return without_gil([] { return ranked_devices(true); }); });
  module.def("usable_devices", [] { return without_gil([] { return ranked_devices(false); }); });
  nb::class_<Request>(module, "PoolRequest").def("get", wait_for).def("cancel", [](Request& request) {
    *request.is_abandoned.is_set = true;
  });
  nb::class_<Pool>(module, "SessionPool")
      .def(nb::init<const onnx::Model&, const SessionOptions&, const std::vector<std::string>&>())
      .def("submit", &Pool::submit, nb::arg(), nb::arg(), nb::arg().none())
      .def("capacity", [](Pool& pool) { return pool.open().capacity(); })
      .def(
          "session", [](Pool& pool, size_t i) -> const Session& { return pool.open().sessions().at(i); },
          nb::rv_policy::reference_internal)
      .def("close", &Pool::close);
}

}  // namespace pumice::python
