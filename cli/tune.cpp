// Runs a model once for each legal tile, all its kernels at a time, so that each is timed among its real
// neighbours, with the caches as they leave them.
#include <algorithm>
#include <nlohmann/json.hpp>

#include "feeds.hpp"
#include "onnx/reader.hpp"
#include "report.hpp"
#include "runtime/tuning_file.hpp"
#include "support/fail.hpp"
#include "timed_session.hpp"
#include "tolerance.hpp"

namespace pumice::cli {
namespace {

using schedule::Tile;
using schedule::Tuning;
using schedule::Workload;

/// A smaller gain may be noise.
constexpr double kLeastGain = 1.03;

struct Timed {
  Tile tile;
  std::string summary;
  /// The total of all dispatches with one workload. The merges of split-K add to the time, but not to the
  /// count.
  double microseconds = 0;
  int dispatches = 0;
};

std::map<Workload, Timed> by_workload(const Measurement& measurement) {
  std::map<Workload, Timed> times;
  for (const runtime::KernelTiming& kernel : measurement.kernels) {
    if (!kernel.tiled) continue;
    Timed& timed =
        times.try_emplace(kernel.tiled->workload, Timed{kernel.tiled->tile, kernel.summary}).first->second;
    timed.microseconds += kernel.microseconds;
    if (!kernel.tiled->is_merge) ++timed.dispatches;
  }
  return times;
}

double total_of(const Measurement& measurement) {
  double total = 0;
  for (const runtime::KernelTiming& kernel : measurement.kernels) total += kernel.microseconds;
  return total;
}

class Tuner {
 public:
  Tuner(const Arguments& arguments, StatusLine& status)
      : arguments_(arguments),
        status_(status),
        model_(onnx::read_model(arguments.model)),
        untuned_(model_, arguments, status, std::make_shared<Tuning>()),
        feeds_(read_or_generate(untuned_.session(), arguments)),
        before_(untuned_.measure(feeds_, arguments.runs)) {
    for (const auto& [workload, timed] : by_workload(before_)) times_[workload] = {timed};
  }

  void try_all_tiles() {
    size_t trials = 0;
    for (const runtime::KernelTiming& kernel : before_.kernels)
      trials = std::max(trials, kernel.tiled ? kernel.tiled->trials : 0);
    for (size_t trial = 0; trial < trials; ++trial) {
      status_.show(text("tile {} of {}", trial + 1, trials));
      const std::optional<Measurement> measurement = checked({.trial = trial}, text("tile {}", trial + 1));
      if (!measurement) continue;
      for (const auto& [workload, timed] : by_workload(*measurement)) {
        if (times_.contains(workload)) times_[workload].push_back(timed);
      }
    }
  }

  /// The winners are checked and timed together, and kept only if the whole run gains.
  void keep_winners() {
    status_.show("checking the winners");
    for (const auto& [workload, times] : times_) {
      const Timed& best = *std::ranges::min_element(times, {}, &Timed::microseconds);
      if (best.tile != times.front().tile && best.microseconds * kLeastGain < times.front().microseconds)
        found_.winners.emplace(workload, best.tile);
    }
    const std::optional<Measurement> after =
        found_.winners.empty() ? std::nullopt : checked(found_, "the winners");
    after_microseconds_ = std::min(total_of(after.value_or(before_)), total_of(before_));
    if (after_microseconds_ == total_of(before_)) found_ = {};

    const vk::Capabilities device = runtime::device_for(arguments_.session).value().capabilities();
    const std::shared_ptr<const Tuning> earlier = runtime::load_tuning(device);
    Tuning all = earlier ? *earlier : Tuning();
    for (const auto& [workload, times] : times_) all.winners.erase(workload);
    all.winners.insert(found_.winners.begin(), found_.winners.end());
    runtime::store_tuning(device, all);
  }

  void print_result() const {
    print_setting(untuned_.session(), feeds_);
    for (const auto& [workload, tile] : found_.winners) {
      const std::vector<Timed>& times = times_.at(workload);
      const Timed& best = *std::ranges::min_element(times, {}, &Timed::microseconds);
      print("{:9.1f} to {:9.1f} us  {} x {}", times.front().microseconds, best.microseconds, best.dispatches,
            best.summary);
    }
    for (const std::string& rejection : rejections_) print("rejected {}", rejection);
    print("{} of {} kernels got another tile; a run takes {:.1f} us on the device, from {:.1f}",
          found_.winners.size(), times_.size(), after_microseconds_, total_of(before_));
  }

  [[nodiscard]] Json result_json() const {
    Json kernels = Json::array();
    for (const auto& [workload, times] : times_) {
      Json tiles = Json::array();
      for (const auto& [tile, summary, microseconds, dispatches] : times) {
        const auto& [workers, fragments, stages, k_splits, is_lean, streams_b] = tile;
        tiles.push_back({{"kernel", summary},
                         {"workers", {workers.m, workers.n, workers.k}},
                         {"fragments", {fragments.m, fragments.n, fragments.k}},
                         {"stages", stages},
                         {"k_splits", k_splits},
                         {"lean", is_lean},
                         {"streams_b", streams_b},
                         {"microseconds", microseconds / dispatches}});
      }
      kernels.push_back({{"size", workload.size},
                         {"dispatches", times.front().dispatches},
                         {"is_tuned", found_.winners.contains(workload)},
                         {"tiles", tiles}});
    }
    return {{"device", untuned_.session().device_name()},
            {"shapes", shapes_json(feeds_)},
            {"microseconds_before", total_of(before_)},
            {"microseconds_after", after_microseconds_},
            {"rejected", rejections_},
            {"kernels", kernels}};
  }

 private:
  /// Nothing if an output differs from that with the default tiles.
  std::optional<Measurement> checked(const Tuning& tuning, const std::string& name) {
    Measurement measurement = TimedSession(model_, arguments_, status_, std::make_shared<Tuning>(tuning))
                                  .measure(feeds_, arguments_.runs);
    Tolerance tolerance = tolerance_for(model_, arguments_);
    tolerance.allows_nan = true;
    for (size_t i = 0; i < measurement.outputs.size(); ++i) {
      const std::string fault = compare(measurement.outputs[i], before_.outputs[i], tolerance).fault;
      if (fault.empty()) continue;
      rejections_.push_back(text("{}: in {}, {}", name, quote(untuned_.session().outputs()[i].name), fault));
      return std::nullopt;
    }
    return measurement;
  }

  const Arguments& arguments_;
  StatusLine& status_;
  onnx::Model model_;
  TimedSession untuned_;
  Feeds feeds_;
  Measurement before_;
  /// The first of each is the default tile's.
  std::map<Workload, std::vector<Timed>> times_;
  std::vector<std::string> rejections_;
  Tuning found_;
  double after_microseconds_ = 0;
};

}  // namespace

bool tune(const Arguments& arguments) {
  StatusLine status;
  Tuner tuner(arguments, status);
  tuner.try_all_tiles();
  tuner.keep_winners();
  status.close();
  if (arguments.json) {
    print_json(tuner.result_json());
  } else {
    tuner.print_result();
  }
  return true;
}

}  // namespace pumice::cli
