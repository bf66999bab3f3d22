// Schedules flash attention with a tile of queries in each workgroup. decode_attention.hpp has the case of
// few queries.
#pragma once

#include "passes/attention.hpp"
#include "schedule/context.hpp"

namespace pumice::schedule {

Candidates attention_candidates(const Kernel& kernel, const Context& context);

/// Whether attention with such heads is worth fusing, and has a tile on the device in float32. Fusion asks
/// before the operand type is chosen, and any attention may have to fall back to float32.
bool attention_fits(const passes::AttentionShape& shape, const target::DeviceFacts& device,
                    const PerformanceModel& model);

}  // namespace pumice::schedule
