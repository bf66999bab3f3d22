#pragma once

#include <map>
#include <set>
#include <string>

#include "support/device_tensor.hpp"

namespace pumice::runtime {

using DeviceTensors = std::map<std::string, DeviceTensor>;

/// The inputs that a run takes from the device, and the outputs that it leaves there.
struct Keeping {
  /// Inputs by name. A run adds the outputs that it keeps.
  DeviceTensors values{};
  /// The outputs to keep. One that is not a tensor of numbers is left out of `values`.
  std::set<std::string> outputs{};
  /// The caller knows that each row continues where it ended, and that a batch of one row has no padding. So
  /// a run need not wait to check what its in-place caches assume.
  bool trusts_lengths = false;
  /// Each cache that grows in place gets room for at least so many slices. A run that asks for another
  /// capacity than the run before copies the cache.
  int64_t reserved_slices = 0;
  /// The run is recorded for up to a quarter more new slices than it has, so that prompts of similar lengths
  /// share a recording. Outputs that reach the host are copied at that size, so they should not grow with it.
  bool plans_for_more_slices = false;
};

}  // namespace pumice::runtime
