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

/// The matrix units that may multiply the kernel's operands, in order of preference. Float32 units serve
/// float16 operands too.
std::vector<target::MatrixUnit> usable_units(const Kernel& kernel, const Context& context);

/// The device as each kernel's last candidate sees it: without optional features or a register budget.
target::DeviceFacts without_options(target::DeviceFacts device);

}  // namespace pumice::schedule
