#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "schedule/tile.hpp"

namespace pumice::runtime {

/// One dispatch of a run, as the device timed it.
struct KernelTiming {
  std::string summary;
  std::vector<std::string> nodes;
  size_t barrier_group = 0;
  /// From the start of the submission's first dispatch.
  double start_microseconds = 0;
  double microseconds = 0;
  /// See `passes::Cost`.
  int64_t operations = 0;
  int64_t bytes = 0;
  /// As `vk::detail::PipelineStatistics`.
  std::optional<int64_t> registers;
  std::optional<int64_t> spills;

  struct Tiled {
    schedule::Workload workload;
    schedule::Tile tile;
    /// These two are as in `schedule::TuningTag`.
    size_t trials = 0;
    bool is_merge = false;
  };
  /// Present for a tiled kernel in a session with a `schedule::Tuning`.
  std::optional<Tiled> tiled;
};

/// Called as each submission ends.
using TimingObserver = std::function<void(const std::vector<KernelTiming>&)>;

/// One stretch of the host's time in a run, without the stretches that lie within it.
struct HostTiming {
  enum class Kind : uint8_t {
    /// Copying a segment's inputs to staging memory, recording its commands if need be, and submitting them.
    submit,
    wait,
    download,
    upload,
    /// An operator that runs on the host, or the bookkeeping of a loop or a branch that does.
    host_operator,
  };

  Kind kind;
  /// The label of the node that the work is for. Empty for the model's outputs.
  std::string node;
  double microseconds = 0;
  int64_t bytes = 0;
};

using HostObserver = std::function<void(const HostTiming&)>;

}  // namespace pumice::runtime
