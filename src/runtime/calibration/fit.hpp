// The arithmetic of calibration: functions from measured times to conclusions, which need no device.
#pragma once

#include <functional>
#include <span>

#include "schedule/performance_model.hpp"

namespace pumice::runtime {

/// The clock in which `schedule::Cycles` counts, whatever the device's real one is.
inline constexpr double kCyclesPerSecond = 1.75e9;

/// One timed dispatch of a tile.
struct Sample {
  int64_t workgroups = 0;
  int64_t steps = 0;
  double seconds = 0;
};

/// Equals `Cycles::of_dispatch`, but builds no expression, which would be too slow for a search.
double cycles_of_dispatch(const schedule::Cycles& cycles, int64_t workgroups, int64_t steps, int cores);

struct Fit {
  schedule::Cycles cycles;
  /// The root mean square of log(predicted time / measured time), so 0.05 means about 5%.
  double error = 0;
};

/// Least squares in log time. Every sample includes `dispatch_seconds`, the constant cost of a dispatch, and
/// the cycles do not. There must be a sample.
Fit fit_cycles(std::span<const Sample> samples, int cores, double dispatch_seconds);

/// The times of one choice on a list of problems, in each of two rounds of measurement.
using Rounds = std::array<std::vector<double>, 2>;

/// How many times as fast `challenger` is as `holder`: the geometric mean over the problems, in the round
/// where that is lower.
double repeatable_speedup(const Rounds& holder, const Rounds& challenger);

/// A smaller gain is not worth a change of the results' rounding, nor the risk that it was noise.
inline bool replaces(const Rounds& holder, const Rounds& challenger) {
  return repeatable_speedup(holder, challenger) >= 1.1;
}

/// Takes the times of choices in their default order, and returns their positions in the new order. A choice
/// moves ahead only of those that it `replaces`.
std::vector<size_t> order_by_repeatable_gain(std::span<const Rounds> choices);

/// `seconds_of` times a number of workgroups that each keep a whole core busy. That time steps up when one
/// core gets a second workgroup.
int count_cores(const std::function<double(int workgroups)>& seconds_of);

}  // namespace pumice::runtime
