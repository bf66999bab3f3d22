// Attention for a query or a few, as in a decoder's step, where a tile of queries would be idle.
#pragma once

#include "passes/kernel.hpp"

namespace pumice::passes {

bool has_few_queries(const ProductAxes& attention);

/// Makes two kernels of each such attention. The first shares the keys out among workgroups, as
/// `Attention::parts` describes, and the second merges what those found.
void split_attention_of_few_queries(std::vector<Kernel>& kernels);

}  // namespace pumice::passes
