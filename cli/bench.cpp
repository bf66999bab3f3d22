#include <nlohmann/json.hpp>

#include "commands.hpp"
#include "feeds.hpp"
#include "onnx/reader.hpp"
#include "report.hpp"
#include "runtime/calibration/cache.hpp"
#include "status_line.hpp"
#include "timing.hpp"

namespace pumice::cli {
namespace {

double time_run(Session& session, const Feeds& feeds) {
  const Stopwatch watch;
  session.run(feeds);
  return watch.milliseconds();
}

std::vector<double> sorted_times(Session& session, const Feeds& feeds, int runs) {
  warm_up([&] { session.run(feeds); });
  std::vector<double> times(runs);
  for (double& time : times) time = time_run(session, feeds);
  std::ranges::sort(times);
  return times;
}

/// Goes to the standard error, so that the result stays fit for a script to read.
void suggest_calibration(const SessionOptions& options) {
  const std::optional<vk::Device> device = runtime::device_for(options);
  if (!device) return;
  const vk::Family family = device->capabilities().family;
  if (family == vk::Family::nvidia || family == vk::Family::nvidia_datacenter ||
      family == vk::Family::software || runtime::is_calibrated(*device))
    return;
  print_error(
      "Pumice's defaults were never timed on this family of GPUs; `pumice tune` calibrates yours in ten "
      "seconds");
}

}  // namespace

bool bench(const Arguments& arguments) {
  StatusLine status;
  const Stopwatch loading;
  Session session = status.open(onnx::read_model(arguments.model), arguments.session);
  const double load = loading.milliseconds();
  const Feeds feeds = read_or_generate(session, arguments);
  status.show("first run");
  const Stopwatch starting;
  run_on_arguments(session, feeds, arguments);
  const double first = starting.milliseconds();
  status.show("timing");
  const std::vector<double> times = sorted_times(session, feeds, arguments.runs);
  status.close();
  const double median = median_of(times);
  suggest_calibration(arguments.session);

  if (arguments.json) {
    print_json({{"device", session.device_name()},
                {"shapes", shapes_json(feeds)},
                {"load_ms", load},
                {"first_run_ms", first},
                {"runs", times.size()},
                {"median_ms", median},
                {"min_ms", times.front()},
                {"max_ms", times.back()},
                {"stats", session.stats()}});
    return true;
  }
  print_setting(session, feeds);
  print("load {:.1f} ms, first run {:.1f} ms", load, first);
  print("median {:.3f} ms of {} runs, from {:.3f} to {:.3f}", median, times.size(), times.front(),
        times.back());
  return true;
}

}  // namespace pumice::cli
