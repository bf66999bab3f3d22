// Schedules matmuls and convolutions: picks the matrix unit, packs the operands that gain from it, and lists
// tiles, with split-K where the result has too few tiles to fill the device.
#pragma once

#include "passes/int8_matmuls.hpp"
#include "schedule/context.hpp"

namespace pumice::schedule {

/// Whether a matmul may get the schedules of a GEMV if it has only a few rows. That holds for a plain product
/// with weights, and not for a convolution, int8 operands or column groups.
bool rows_can_share_weights(const Kernel& kernel);

Candidates matmul_candidates(const Kernel& kernel, const Context& context);

/// If the dispatch reads a packed copy of an operand that is no weight, returns the kernels that make that
/// copy in each run, in order. Weights need none, since the host packs them once.
std::vector<Kernel> packing_for(const Dispatch& dispatch);

/// Which quantised matmuls are faster with int8 operands than with float16 or float32 ones.
passes::Int8Matmuls fast_int8_matmuls(const target::DeviceFacts& device, const PerformanceModel& model);

/// See `passes::FusionLimits::fewest_int8_activation_rows`.
int64_t fewest_int8_activation_rows(const target::DeviceFacts& device, const PerformanceModel& model);

}  // namespace pumice::schedule
