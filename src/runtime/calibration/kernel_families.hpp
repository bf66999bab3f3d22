// One problem for each family of kernels, which `pumice doctor` checks and times.
#pragma once

#include "runtime/calibration/problems.hpp"

namespace pumice::runtime {

struct KernelFamily {
  std::string name;
  /// Symbol 0 is its only symbol, if it has any. The work grows in proportion to that.
  std::shared_ptr<const Problem> problem;
};

/// The families that have a kernel for this type. `width` is from `layer_width_for`.
std::vector<KernelFamily> kernel_families(ElementType type, int64_t width);

}  // namespace pumice::runtime
