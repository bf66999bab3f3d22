// Schedules attention with one or a few queries, as in a decoder's step. A tile of queries would be mostly
// empty there, and there would be too few tiles to fill the device, so the keys are split among workgroups
// instead (flash decoding).
#pragma once

#include "passes/attention.hpp"
#include "passes/kernel_graph.hpp"
#include "schedule/context.hpp"

namespace pumice::schedule {

/// Whether there can never be enough queries to fill a tile.
bool has_few_queries(const Expr& queries);
/// Whether the kernel is attention with so few queries.
bool is_decode_attention(const Kernel& kernel);
/// Whether a query and a value of this size fit the registers of the invocations that share them.
bool decode_attention_fits(const passes::AttentionShape& shape);

/// Makes two kernels of each such attention, by the rule of split.hpp. Heads that have the same keys become
/// queries of one head, so that a workgroup loads those keys once for several of them.
void split_decode_attention(passes::KernelGraph& graph, const Context& context);

/// For the first of those two kernels.
Candidates decode_attention_candidates(const Kernel& kernel, const Context& context);

}  // namespace pumice::schedule
