// Times work on a device by the host's clock, which works where timestamps are missing or cannot be trusted.
#pragma once

#include <algorithm>
#include <chrono>

namespace pumice::runtime {

class WallClock {
 public:
  [[nodiscard]] double seconds() const {
    return std::chrono::duration<double>(std::chrono::steady_clock::now() - start_).count();
  }

 private:
  std::chrono::steady_clock::time_point start_ = std::chrono::steady_clock::now();
};

/// Takes the least of the times, since other work on the host or the device can only add to them.
template <class Run>
double least_seconds(int times, const Run& run_and_wait) {
  double least = 1e300;
  for (int i = 0; i < times; ++i) {
    const WallClock clock;
    run_and_wait();
    least = std::min(least, clock.seconds());
  }
  return least;
}

}  // namespace pumice::runtime
