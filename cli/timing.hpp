// What the commands that time a model share.
#pragma once

#include <algorithm>
#include <chrono>
#include <vector>

namespace pumice::cli {

class Stopwatch {
 public:
  [[nodiscard]] double milliseconds() const {
    return std::chrono::duration<double, std::milli>(std::chrono::steady_clock::now() - start_).count();
  }

 private:
  std::chrono::steady_clock::time_point start_ = std::chrono::steady_clock::now();
};

/// A GPU that has been idle, as while shaders compile, takes a while to raise its clock.
template <class Run>
void warm_up(const Run& run) {
  constexpr double kMilliseconds = 200;
  for (const Stopwatch watch; watch.milliseconds() < kMilliseconds;) run();
}

inline double median_of(std::vector<double> times) {
  std::ranges::sort(times);
  return (times[(times.size() - 1) / 2] + times[times.size() / 2]) / 2;
}

}  // namespace pumice::cli
