// What the scheduler decides about Winograd convolutions; see passes/winograd.hpp.
#pragma once

#include "passes/winograd.hpp"
#include "schedule/performance_model.hpp"

namespace pumice::schedule {

/// Which convolutions are faster in Winograd's form on this device.
passes::WinogradLimits winograd_limits(const target::DeviceFacts& device, const PerformanceModel& model);

/// For an elementwise kernel of several loads, such as the input transform: the last outer axis along which
/// coarsening at least halves those loads, because neighbouring points read the same elements.
std::optional<ir::Expr> axis_with_shared_loads(const passes::Kernel& kernel);

}  // namespace pumice::schedule
