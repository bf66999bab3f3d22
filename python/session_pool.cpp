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

using Result = std::future<std::vector<Value>>;
/// The index, UUID and vendor.
using ListedDevice = std::tuple<size_t, std::string, std::string_view>;

/// A slower kind of device would only hold up the results that follow its own.
std::vector<ListedDevice> best_devices() {
  const vk::Instance instance;
  const std::vector<vk::Capabilities>& devices = instance.devices();
  const std::vector<size_t> ranked = vk::detail::rank_devices(devices, read_settings().device);
  std::vector<ListedDevice> best;
  for (const size_t index : ranked) {
    const vk::Capabilities& device = devices[index];
    if (device.kind == devices[ranked.front()].kind)
      best.emplace_back(index, vk::detail::uuid_of(device), to_string(device.vendor));
  }
  return best;
}

/// Each entry gets a logical device of its own, also where two name one GPU.
SessionPool open_pool(const onnx::Model& model, const SessionOptions& common,
                      const std::vector<std::string>& devices) {
  std::vector<std::optional<Session>> opened(devices.size());
  parallel_for(devices.size(), [&](size_t i) {
    SessionOptions options = common;
    options.device = devices[i];
    if (devices[i] != runtime::kReferenceDevice) options.vulkan_device = vk::Instance().device(devices[i]);
    opened[i] = runtime::SessionOpener::open(model, options);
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
      : pool_(without_gil([&] { return open_pool(model, options, devices); })) {}

  SessionPool& open() {
    if (!pool_) fail<ArgumentError>("the pool is closed");
    return *pool_;
  }

  void close() { pool_.reset(); }

  Result submit(const std::vector<std::string>& output_names, const nb::dict& inputs) {
    Feeds feeds = feeds_of(inputs);
    without_gil([&] {
      for (auto& [name, value] : feeds) value = deep_copy(value);
    });
    return open().submit(std::move(feeds), output_names);
  }

 private:
  std::optional<SessionPool> pool_;
};

nb::list wait_for(Result& result) {
  const RunOptions options = interruptible(nullptr);
  return hand_over(without_gil([&] {
    while (result.wait_for(std::chrono::milliseconds(50)) != std::future_status::ready) {
      if (options.is_cancelled()) fail<CancelledError>("the process is exiting");
    }
    return result.get();
  }));
}

}  // namespace

void define_session_pool(nb::module_& module) {
  module.def("best_devices", [] { return without_gil(best_devices); });
  nb::class_<Result>(module, "PoolResult").def("get", wait_for);
  nb::class_<Pool>(module, "SessionPool")
      .def(nb::init<const onnx::Model&, const SessionOptions&, const std::vector<std::string>&>())
      .def("submit", &Pool::submit)
      .def("capacity", [](Pool& pool) { return pool.open().capacity(); })
      .def(
          "session", [](Pool& pool, size_t i) -> const Session& { return pool.open().sessions().at(i); },
          nb::rv_policy::reference_internal)
      .def("close", &Pool::close);
}

}  // namespace pumice::python
