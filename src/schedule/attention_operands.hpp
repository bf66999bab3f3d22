// Saves the barrier group before each decode attention, by letting it compute its own query and the newest
// key and value. The kernel that appends those to the KV cache then runs after the attention, in a barrier
// group that is there anyway.
//
//   before:  q = rotate(x);  cache[t] = rotate(k);  y = attention(q, cache)
//   after:   y = attention(rotate(x), cache[0..t) followed by rotate(k));  cache[t] = rotate(k)
#pragma once

#include "passes/kernel_graph.hpp"

namespace pumice::schedule {

void inline_decode_attention_operands(passes::KernelGraph& graph);

}  // namespace pumice::schedule
