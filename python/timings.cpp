#include "timings.hpp"

#include <nanobind/stl/vector.h>

#include <algorithm>
#include <utility>

#include "values.hpp"

namespace nb = nanobind;

namespace pumice::python {

using runtime::KernelTiming;

double Timings::Log::now() const {
  return std::chrono::duration<double, std::micro>(std::chrono::steady_clock::now() - start).count();
}

runtime::TimingObserver Timings::observer() const {
  // As in ONNX Runtime's profiler, so that a program that never ends its profile does not fill the memory.
  constexpr size_t kMostKernels = 1'000'000;
  return [log = log_](const std::vector<KernelTiming>& submission) {
    double length = 0;
    for (const KernelTiming& kernel : submission)
      length = std::max(length, kernel.start_microseconds + kernel.microseconds);
    // The device has a clock of its own, so a submission is taken to end when the host hears of it.
    const double start = log->now() - length;
    const std::scoped_lock lock(log->mutex);
    if (log->is_finished || log->kernels.size() >= kMostKernels) return;
    for (const KernelTiming& kernel : submission)
      log->kernels.emplace_back(kernel).start_microseconds += start;
  };
}

std::vector<KernelTiming> Timings::finish() {
  const std::scoped_lock lock(log_->mutex);
  log_->is_finished = true;
  return std::exchange(log_->kernels, {});
}

void define_timings(nb::module_& module) {
  nb::class_<KernelTiming>(module, "KernelTiming")
      .def_prop_ro("summary", [](const KernelTiming& kernel) { return decoded(kernel.summary); })
      .def_prop_ro("nodes",
                   [](const KernelTiming& kernel) {
                     nb::list nodes;
                     for (const std::string& node : kernel.nodes) nodes.append(decoded(node));
                     return nodes;
                   })
      .def_ro("barrier_group", &KernelTiming::barrier_group)
      .def_ro("start_microseconds", &KernelTiming::start_microseconds)
      .def_ro("microseconds", &KernelTiming::microseconds)
      .def_ro("operations", &KernelTiming::operations)
      .def_ro("bytes", &KernelTiming::bytes);
  nb::class_<Timings>(module, "Timings")
      .def(nb::init<>())
      .def("now", &Timings::now)
      .def("finish", &Timings::finish);
}

}  // namespace pumice::python
