#include "runtime/calibration/fit.hpp"

#include <algorithm>
#include <cmath>

#include "support/rounding.hpp"

namespace pumice::runtime {
namespace {

using schedule::Cycles;

/// `step_busy`, `step_alone`, `ends_busy` and `ends_alone`.
using Figures = std::array<double, 4>;

constexpr double kMostCycles = 1e9;

double predicted(const Figures& figures, int resident, int64_t workgroups, int64_t steps, int cores) {
  const auto [step_busy, step_alone, ends_busy, ends_alone] = figures;
  const int64_t whole_per_core = units_for(workgroups, cores);
  const auto per_core = static_cast<double>(whole_per_core);
  const auto rounds = static_cast<double>(units_for(whole_per_core, resident));
  return (static_cast<double>(steps) * std::max(per_core * step_busy, rounds * step_alone)) +
         (per_core * ends_busy) + (rounds * ends_alone);
}

/// A pattern search, since the maximum in the formula has no gradient. It moves several figures at once,
/// because a better fit often trades one figure against another.
Figures minimise(Figures best, const std::function<double(const Figures&)>& loss) {
  constexpr int kDirections = 3 * 3 * 3 * 3;
  constexpr int kMostMoves = 8;
  double least = loss(best);
  for (const double factor : {2.0, 1.4, 1.2, 1.1, 1.05, 1.02, 1.01}) {
    for (int move = 0; move < kMostMoves; ++move) {
      const Figures centre = best;
      for (int direction = 0; direction < kDirections; ++direction) {
        Figures moved = centre;
        int digits = direction;
        for (double& figure : moved) {
          figure = std::clamp(figure * std::array{1.0, factor, 1 / factor}[digits % 3], 1.0, kMostCycles);
          digits /= 3;
        }
        if (const double value = loss(moved); value < least) std::tie(best, least) = std::pair(moved, value);
      }
      if (best == centre) break;
    }
  }
  return best;
}

/// Takes the time of a step from the largest dispatch, and its latency from the longest of the smallest.
Figures first_guess(std::span<const Sample> samples, int cores) {
  const auto per_core = [&](const Sample& sample) { return units_for(sample.workgroups, cores); };
  const auto per_step = [&](const Sample& sample) {
    const auto steps = static_cast<double>(per_core(sample) * sample.steps);
    return std::clamp(sample.seconds * kCyclesPerSecond / steps, 1.0, kMostCycles);
  };
  const double busy = per_step(
      std::ranges::max(samples, {}, [&](const Sample& sample) { return per_core(sample) * sample.steps; }));
  const double alone = per_step(std::ranges::min(
      samples, {}, [&](const Sample& sample) { return std::pair(per_core(sample), -sample.steps); }));
  return {busy, alone, busy, alone};
}

}  // namespace

double cycles_of_dispatch(const Cycles& cycles, int64_t workgroups, int64_t steps, int cores) {
  const Figures figures{1.0 * cycles.step_busy, 1.0 * cycles.step_alone, 1.0 * cycles.ends_busy,
                        1.0 * cycles.ends_alone};
  return predicted(figures, cycles.resident, workgroups, steps, cores);
}

Fit fit_cycles(std::span<const Sample> samples, int cores, double dispatch_seconds) {
  Fit best{.error = INFINITY};
  for (const int resident : {1, 2, 3, 4, 6, 8, 16}) {
    const auto mean_square = [&](const Figures& figures) {
      double sum = 0;
      for (const auto& [workgroups, steps, seconds] : samples) {
        const double cycles = predicted(figures, resident, workgroups, steps, cores);
        const double error = std::log(((cycles / kCyclesPerSecond) + dispatch_seconds) / seconds);
        sum += error * error;
      }
      return sum / static_cast<double>(samples.size());
    };
    const Figures figures = minimise(first_guess(samples, cores), mean_square);
    const auto whole = [&](size_t i) { return static_cast<int>(std::lround(figures[i])); };
    // More workgroups than the registers allow may fit best, since later workgroups start at different times
    // and so hide each other's latency. But noise alone should not raise the number.
    if (const double error = std::sqrt(mean_square(figures)); error < 0.9 * best.error)
      best = {{resident, whole(0), whole(1), whole(2), whole(3)}, error};
  }
  return best;
}

double repeatable_speedup(const Rounds& holder, const Rounds& challenger) {
  double least = INFINITY;
  for (size_t round = 0; round < holder.size(); ++round) {
    const size_t problems = holder[round].size();
    if (problems == 0 || challenger[round].size() != problems) return 1;
    double sum = 0;
    for (size_t i = 0; i < problems; ++i) sum += std::log(holder[round][i] / challenger[round][i]);
    least = std::min(least, std::exp(sum / static_cast<double>(problems)));
  }
  return least;
}

std::vector<size_t> order_by_repeatable_gain(std::span<const Rounds> choices) {
  std::vector<size_t> order;
  for (size_t next = 0; next < choices.size(); ++next) {
    auto place = order.end();
    while (place != order.begin() && replaces(choices[place[-1]], choices[next])) --place;
    order.insert(place, next);
  }
  return order;
}

int count_cores(const std::function<double(int workgroups)>& seconds_of) {
  constexpr int kMostCores = 1024;
  const double one_round = seconds_of(1);
  // Noise only ever adds time, so a slow result counts only if it repeats.
  const auto fits_one_round = [&](int workgroups) {
    const auto is_quick = [&] { return seconds_of(workgroups) < 1.5 * one_round; };
    if (is_quick()) return true;
    return is_quick();
  };
  int fitting = 1;
  while (fitting < kMostCores && fits_one_round(2 * fitting)) fitting *= 2;
  for (int step = fitting / 2; step > 0 && fitting < kMostCores; step /= 2) {
    if (fits_one_round(fitting + step)) fitting += step;
  }
  return fitting;
}

}  // namespace pumice::runtime
