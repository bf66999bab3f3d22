// Finds the keys that attention can skip because its mask hides them, as a causal mask, a sliding window and
// the padding of a KV cache do. Causal attention then does half the work.
//
//   score:  select(key <= query + past && key > query + past - 128, dot, -inf)
//   range:  queries 0 to 63 can see only the keys from past - 127 up to past + 63
#pragma once

#include "passes/kernel.hpp"

namespace pumice::schedule {

/// Every key below `begin`, or at or above `end`, has the score minus infinity. Keys in between may be masked
/// too. Either bound may lie outside the keys, and may load from tensors.
struct KeyRange {
  ir::Expr begin;
  ir::Expr end;
};

/// The range for the queries from `first` to `last`, both included, which count through `query_axes` in
/// row-major order. Those two must not depend on any axis. The bounds then depend only on the kernel's batch
/// axes. Returns nothing if the score does not compare the key's position with a bound.
std::optional<KeyRange> key_range_of(const passes::Kernel& kernel, const ir::Indices& query_axes,
                                     const ir::Expr& first, const ir::Expr& last);

}  // namespace pumice::schedule
