#include <chrono>
#include <nlohmann/json.hpp>

#include "commands.hpp"
#include "feeds.hpp"
#include "report.hpp"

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
  const Stopwatch loading;
  Session session(arguments.model, arguments.session);
  const double load = loading.milliseconds();
  Feeds feeds = assign_inputs(session.inputs(), read_inputs(arguments.inputs, session.inputs()));
  generate_missing(session.inputs(), arguments.shapes, feeds);
  const double first = time_run(session, feeds);
  const std::vector<double> times = sorted_times(session, feeds, arguments.runs);
  const double median = (times[(times.size() - 1) / 2] + times[times.size() / 2]) / 2;

  if (arguments.json) {
    Json shapes = Json::object();
    for (const auto& [name, value] : feeds) shapes[name] = value.shape();
    print_json({{"device", session.device_name()},
                {"shapes", shapes},
                {"load_ms", load},
                {"first_run_ms", first},
                {"runs", times.size()},
                {"median_ms", median},
                {"min_ms", times.front()},
                {"max_ms", times.back()},
                {"stats", session.stats()}});
    return true;
  }
  print("device: {}", session.device_name());
  for (const auto& [name, value] : feeds) print("input {}: {} {}", quote(name), value.type(), value.shape());
  print("load {:.1f} ms, first run {:.1f} ms", load, first);
  print("median {:.3f} ms of {} runs, from {:.3f} to {:.3f}", median, times.size(), times.front(),
        times.back());
  return true;
}

}  // namespace pumice::cli
