#pragma once

#include <functional>
#include <string>
#include <vector>

#include "codegen/tuning.hpp"

namespace pumice::runtime {

/// One dispatch of a run, as the device timed it.
struct KernelTiming {
  std::string summary;
  std::vector<std::string> nodes;
  size_t wave = 0;
  /// From the start of the submission's first dispatch.
  double start_microseconds = 0;
  double microseconds = 0;
  /// See `passes::Cost`.
  int64_t operations = 0;
  int64_t bytes = 0;

  struct Tiled {
    codegen::Workload workload;
    codegen::Tile tile;
    size_t legal_tiles = 0;
  };
  /// Present for a tiled kernel in a session with a `codegen::Tuning`.
  std::optional<Tiled> tiled;
};

/// Called as each submission ends.
using TimingObserver = std::function<void(const std::vector<KernelTiming>&)>;

}  // namespace pumice::runtime
