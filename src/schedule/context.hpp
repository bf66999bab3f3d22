#pragma once

#include "schedule/performance_model.hpp"
#include "schedule/schedule.hpp"

namespace pumice::schedule {

/// What the functions that choose one kernel's candidates may consult.
struct Context {
  const target::DeviceFacts& device;
  const PerformanceModel& model;
  const passes::StorageMap& storage;
  /// The number of cores that the kernel should fill. That is fewer than the device has if other kernels will
  /// run beside it.
  int cores;
  /// As `passes::KernelGraph::most_tensors`. A kernel that the scheduler adds must keep to it too.
  size_t most_tensors;
};

}  // namespace pumice::schedule
