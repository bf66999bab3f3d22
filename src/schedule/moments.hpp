// Splits a mean and a variance so that they read their tensor only once.
//
// Each split finds its own sum, and the squares of the deviations from its own mean, while its elements are
// still in registers. The merge then moves those squares to the mean of all, as Chan, Golub and LeVeque do:
//
//   sum of (x - mean)^2  =  sum over the splits of (squares + count * (sum / count - mean)^2)
//
// No term is negative, so nothing cancels, however large the mean is beside the spread.
#pragma once

#include "schedule/split.hpp"

namespace pumice::schedule {

/// If the reduction adds up (x - mean)^2, where only x depends on the inner axes, returns x - mean.
std::optional<Expr> deviation_in(const passes::Reduction& reduction, const Kernel& kernel);

struct MomentKernels {
  Kernel partial;
  /// The two merges. Neither reads the other's result, so they need no barrier between them.
  Kernel mean;
  Kernel variance;
};

/// Returns nothing unless `variance` adds up the squared deviations of the very elements that `mean`
/// averages.
std::optional<MomentKernels> split_moments(const Kernel& mean, const Kernel& variance, const SplitPlan& plan,
                                           const passes::StorageMap& storage);

}  // namespace pumice::schedule
