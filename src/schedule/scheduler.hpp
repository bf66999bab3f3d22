// The scheduling stage: the only part of the compiler that asks what is fast on the device.
//
// It first changes which kernels there are, where one kernel would leave the device idle or a dispatch would
// cost more than its work. Then it lists candidate schedules for each kernel.
//
//   before:  y[m, n] = relu(sum(a[m, k] * b[k, n])), for a small M and N and a large K
//   after:   if M is small: a matmul in 8 splits of K, then loops that add the splits and apply relu
//            by default: one matmul in tiles of 128 x 128
//            if the driver fails: one matmul in small tiles, without optional features
#pragma once

#include "passes/optimise.hpp"
#include "schedule/performance_model.hpp"
#include "schedule/schedule.hpp"

namespace pumice::schedule {

/// Tells the passes which kernels can be scheduled well. The caller may still lower `most_tensors`.
passes::FusionLimits fusion_limits(const target::DeviceFacts& device, const PerformanceModel& model);

ScheduledGraph schedule(passes::KernelGraph graph, const target::DeviceFacts& device,
                        const PerformanceModel& model, const target::CompileOptions& options);

}  // namespace pumice::schedule
