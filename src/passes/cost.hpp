// Counts a kernel's work. Profiles report it, and it decides where a long run is cut into several
// submissions.
#pragma once

#include "passes/storage.hpp"

namespace pumice::passes {

/// The least that a kernel has to do, whatever its schedule.
struct Cost {
  /// Floating-point operations. A multiply-add counts as two, and a function such as exp as one.
  Expr operations = 0;
  /// The bytes of device memory that it reads and writes, with each element counted once.
  Expr bytes = 0;
};

Cost cost_of(const Kernel& kernel, const StorageMap& storage);

}  // namespace pumice::passes
