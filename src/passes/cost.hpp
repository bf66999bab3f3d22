#pragma once

#include "passes/storage.hpp"

namespace pumice::passes {

/// The least that a kernel has to do, whatever its schedule.
struct Cost {
  /// On floats. A multiplication and its addition are two, and a function such as exp is one.
  Expr operations = 0;
  /// Each element that it reads or writes, once.
  Expr bytes = 0;
};

Cost cost_of(const Kernel& kernel, const StorageMap& storage);

}  // namespace pumice::passes
