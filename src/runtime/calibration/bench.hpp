// What calibration needs of a device. Tests put synthetic times behind this interface.
#pragma once

#include <algorithm>
#include <functional>

#include "runtime/calibration/problems.hpp"
#include "schedule/performance_model.hpp"

namespace pumice::runtime {

/// A problem, and the performance model that chooses its schedule.
struct Trial {
  std::shared_ptr<const Problem> problem;
  /// Its cores take the place of those in the device's facts.
  schedule::PerformanceModel model;
};

/// A trial that has been compiled.
struct Prepared {
  /// Returns the seconds of one run at these values of the symbols, or nothing if the tensors are too large
  /// for the bench. Empty if there is a fault, or if the deadline came first.
  std::function<std::optional<double>(std::vector<int64_t> symbols)> seconds_at{};
  /// Set if the trial does not compile or gives a wrong result.
  std::string fault{};
  bool is_wrong = false;
  /// The summary of each dispatch of the checked run.
  std::vector<std::string> kernels{};
  /// The most of any of the shaders, where the driver tells.
  std::optional<int64_t> registers{};
  std::optional<int64_t> spills{};

  /// Whether the checked run used the matrix unit of this name.
  [[nodiscard]] bool uses(std::string_view unit) const {
    return std::ranges::any_of(
        kernels, [&](const std::string& summary) { return summary.find(unit) != std::string::npos; });
  }
};

class Bench {
 public:
  Bench() = default;
  Bench(const Bench&) = delete;
  Bench& operator=(const Bench&) = delete;
  virtual ~Bench() = default;

  /// The seconds since the bench was made. Deadlines are times on this clock.
  [[nodiscard]] virtual double now() const = 0;
  /// Compiles and checks the trials in parallel, but starts none after the deadline. The bench must outlive
  /// the results.
  virtual std::vector<Prepared> prepare(std::span<const Trial> trials, double deadline) = 0;
  /// The time of a dispatch that does next to nothing, with its barrier.
  [[nodiscard]] virtual double dispatch_seconds() const = 0;
  /// The rate of float32 arithmetic. The sizes of the problems follow from it.
  [[nodiscard]] virtual double operations_per_second() const = 0;
  virtual int estimate_cores() = 0;
};

}  // namespace pumice::runtime
