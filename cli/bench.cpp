#include <chrono>
#include <nlohmann/json.hpp>

#include "commands.hpp"
#include "feeds.hpp"
#include "onnx/reader.hpp"
#include "report.hpp"
#include "status_line.hpp"

namespace pumice::cli {
namespace {

class Stopwatch {
 public:
  [[nodiscard]] double milliseconds() const {
    return std::chrono::duration<double, std::milli>(std::chrono::steady_clock::now() - start_).count();
  }

 private:
  std::chrono::steady_clock::time_point start_ = std::chrono::steady_clock::now();
};

double time_run(Session& session, const Feeds& feeds) {
  const Stopwatch watch;
  session.run(feeds);
  return watch.milliseconds();
}

std::vector<double> sorted_times(Session& session, const Feeds& feeds, int runs) {
  constexpr double kWarmUpMilliseconds = 200;  // An idle GPU takes a while to raise its clock.
  for (const Stopwatch watch; watch.milliseconds() < kWarmUpMilliseconds;) session.run(feeds);
  std::vector<double> times(runs);
  for (double& time : times) time = time_run(session, feeds);
  std::ranges::sort(times);
  return times;
}

}  // namespace

bool bench(const Arguments& arguments) {
  StatusLine status;
  const Stopwatch loading;
  Session session = status.open(onnx::read_model(arguments.model), arguments.session);
  const double load = loading.milliseconds();
  const Feeds feeds = read_or_generate(session.inputs(), arguments);
  status.show("first run");
  const Stopwatch starting;
  run_on_arguments(session, feeds, arguments);
  const double first = starting.milliseconds();
  status.show("timing");
  const std::vector<double> times = sorted_times(session, feeds, arguments.runs);
  status.close();
  const double median = (times[(times.size() - 1) / 2] + times[times.size() / 2]) / 2;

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
