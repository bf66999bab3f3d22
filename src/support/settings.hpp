// The environment variables that Pumice obeys. Nothing else reads the environment.
#pragma once

#include <pumice/value.hpp>

#include <string>
#include <vector>

namespace pumice {

struct Settings {
  /// PUMICE_DEVICE: an index or part of a name. Empty for the best GPU.
  std::string device;
  /// PUMICE_PRECISION
  Precision precision = Precision::model;
  /// PUMICE_PROFILE: what to lower every device to. Empty for no change.
  std::string profile;
  /// PUMICE_FAMILY: the family of GPUs whose default kernels every device gets. Empty for its own.
  std::string family;
  /// PUMICE_DISABLE_FEATURES: names with commas between.
  std::vector<std::string> disabled_features;
  /// PUMICE_SUBMISSION_MS: how long a submission is meant to take at most.
  double submission_milliseconds = 100;
  /// PUMICE_CACHE_DIR, or else "pumice" in the user's cache folder. Empty for no cache.
  std::string cache_folder;
  /// PUMICE_VALIDATE
  bool validate = false;
  /// PUMICE_UNOPTIMISED: every tensor gets a kernel and memory of its own.
  bool unoptimised = false;
  /// PUMICE_CALIBRATE: a session calibrates its device first, unless the cache has a calibration for it.
  bool calibrate = false;
  /// PUMICE_SKIP_CHECKS: assume that the device computes every optional instruction rightly. This is for
  /// drivers that compile shaders but do not run them.
  bool skip_checks = false;
};

/// Reads the environment anew. Throws ArgumentError for a value that makes no sense.
Settings read_settings();

}  // namespace pumice
