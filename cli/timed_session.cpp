#include "timed_session.hpp"

#include <algorithm>

#include "feeds.hpp"
#include "support/fail.hpp"
#include "timing.hpp"

namespace pumice::cli {

using runtime::KernelTiming;

namespace {

/// Refuses a device that cannot time single kernels, before a model takes long to compile for it.
SessionOptions with_timestamps(SessionOptions options) {
  options.vulkan_device = runtime::device_for(options);
  if (!options.vulkan_device)
    fail<ArgumentError>("the reference evaluator has no kernels to time; choose a Vulkan device");
  if (const vk::Capabilities& device = options.vulkan_device->capabilities(); !device.timestamps) {
    fail<UnsupportedError>(
        "{} has no timestamps that measure a single kernel; `pumice bench`, `pumice doctor` and `pumice "
        "tune` "
        "without a model need none",
        quote(device.name));
  }
  return options;
}

}  // namespace

TimedSession::TimedSession(onnx::Model model, const Arguments& arguments, StatusLine& status,
                           std::shared_ptr<const schedule::Tuning> tuning)
    : arguments_(arguments),
      session_(status.open(std::move(model), with_timestamps(arguments.session),
                           {.on_timings = [this](const auto& submission) { append(submission); },
                            .tuning = std::move(tuning)})) {}

void TimedSession::append(const std::vector<KernelTiming>& submission) {
  const double start =
      kernels_.empty() ? 0 : kernels_.back().start_microseconds + kernels_.back().microseconds;
  const size_t first_group = kernels_.empty() ? 0 : kernels_.back().barrier_group + 1;
  for (const KernelTiming& kernel : submission) {
    kernels_.push_back(kernel);
    kernels_.back().start_microseconds += start;
    kernels_.back().barrier_group += first_group;
  }
}

Measurement TimedSession::measure(const Feeds& feeds, int runs) {
  Measurement result{.outputs = run_on_arguments(session_, feeds, arguments_)};
  const auto run = [&] {
    kernels_.clear();
    run_on_arguments(session_, feeds, arguments_);
  };
  warm_up(run);
  result.kernels = kernels_;

  // A model that draws random numbers may take another path in each run; only those like the first count.
  std::vector<std::vector<KernelTiming>> samples{kernels_};
  for (int i = 1; i < runs; ++i) {
    run();
    if (std::ranges::equal(kernels_, result.kernels, {}, &KernelTiming::nodes, &KernelTiming::nodes))
      samples.push_back(kernels_);
  }
  double start = 0;
  for (size_t i = 0; i < result.kernels.size(); ++i) {
    std::vector<double> times;
    for (const auto& sample : samples) {
      // From the end of the one before, so that the barrier between them counts.
      const double before = i == 0 ? 0 : sample[i - 1].start_microseconds + sample[i - 1].microseconds;
      times.push_back(std::max(sample[i].start_microseconds + sample[i].microseconds - before, 0.0));
    }
    result.kernels[i].start_microseconds = start;
    start += result.kernels[i].microseconds = median_of(std::move(times));
  }
  return result;
}

}  // namespace pumice::cli
