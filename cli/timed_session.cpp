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

auto is_for(const runtime::HostTiming& timing) {
  return
      [&](const HostWork& work) { return work.total.kind == timing.kind && work.total.node == timing.node; };
}

/// The work of the first run, each with its median time among the runs that have it.
std::vector<HostWork> median_work(const std::vector<std::vector<HostWork>>& runs) {
  std::vector<HostWork> medians = runs.front();
  for (HostWork& work : medians) {
    std::vector<double> times;
    for (const std::vector<HostWork>& run : runs) {
      const auto found = std::ranges::find_if(run, is_for(work.total));
      if (found != run.end()) times.push_back(found->total.microseconds);
    }
    work.total.microseconds = median_of(std::move(times));
  }
  return medians;
}

}  // namespace

TimedSession::TimedSession(onnx::Model model, const Arguments& arguments, StatusLine& status,
                           std::shared_ptr<const schedule::Tuning> tuning)
    : arguments_(arguments),
      session_(status.open(std::move(model), with_timestamps(arguments.session),
                           {.on_timings = [this](const auto& submission) { append(submission); },
                            .on_host_timing = [this](const auto& timing) { add(timing); },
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

void TimedSession::add(const runtime::HostTiming& timing) {
  auto work = std::ranges::find_if(host_work_, is_for(timing));
  if (work == host_work_.end()) work = host_work_.insert(work, {{timing.kind, timing.node}});
  work->total.microseconds += timing.microseconds;
  work->total.bytes += timing.bytes;
  ++work->count;
}

Measurement TimedSession::measure(const Feeds& feeds, int runs) {
  Measurement result{.outputs = run_on_arguments(session_, feeds, arguments_)};
  const auto run = [&] {
    kernels_.clear();
    host_work_.clear();
    run_on_arguments(session_, feeds, arguments_);
  };
  warm_up(run);
  result.kernels = kernels_;

  // A model that draws random numbers may take another path in each run; only those like the first count.
  std::vector<std::vector<KernelTiming>> samples{kernels_};
  std::vector<std::vector<HostWork>> host_samples{host_work_};
  for (int i = 1; i < runs; ++i) {
    run();
    host_samples.push_back(host_work_);
    if (std::ranges::equal(kernels_, result.kernels, {}, &KernelTiming::nodes, &KernelTiming::nodes))
      samples.push_back(kernels_);
  }
  result.host_work = median_work(host_samples);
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
