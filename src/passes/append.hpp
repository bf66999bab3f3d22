// Makes a decoder's KV cache change in place.
//
// An exported decoder concatenates the past keys with the new ones, which would copy the whole cache in every
// step. This pass keeps the cache in a buffer with spare capacity, and writes only the new slices.
//
//   before:  present = concat(past, new)
//   after:   cache[length .. length + count] = new;    past and present are both views of cache
//
// If the rows have different lengths, or the past has its greatest length from the start, the new slices lie
// among those of the past, which a run must leave as it is. So the write is deferred. The new slices stay in
// a small tensor beside the cache, and the next run, which has no use for what they replace, writes them.
//
//   before:  present = past with new at start[row]
//   after:   cache[row, old_start[row] ..] = old_pending;  pending = new;  present is a view of cache and
//   pending
#pragma once

#include "ir/graph.hpp"

namespace pumice::passes {

/// An output that is an input with slices added or replaced along `axis`. `output` and `input` are positions
/// in the graph.
struct Continuation {
  size_t output;
  size_t input;
  size_t axis;

  bool operator==(const Continuation&) const = default;
};

/// This is cheap, since it looks only at the definitions of the outputs.
std::vector<Continuation> find_continuations(const ir::Graph& graph);

/// The positions of two inputs of the same shape that the pass adds. The run reads the first, which the run
/// before wrote, and writes the second.
struct Handover {
  size_t previous;
  size_t next;
};

/// Caches with deferred writes whose new slices begin at the same positions, as a decoder's layers' do.
struct DeferredWrites {
  struct Cache {
    Continuation continuation;
    /// See `ir::CacheUpdate`.
    bool keeps_rest;
    Handover slices;
  };

  /// An int32 for each row. If nothing is pending, the previous ones must be `kNothingPending`. The run then
  /// writes to the last slices of the capacity, which lie beyond the past.
  Handover starts;
  std::vector<Cache> caches{};

  static constexpr int32_t kNothingPending = INT32_MAX;
};

/// How a graph from `with_appends` treats each of its continuations.
struct CachePlan {
  std::vector<Continuation> appended;
  std::vector<DeferredWrites> deferred;
  /// How many outputs the pass has added after the graph's own. Each is written to an input's buffer.
  size_t added_outputs = 0;
  /// The unit to which all capacities are rounded up, so that equal lengths give equal capacities.
  int64_t capacity_unit = 1;
  bool assumes_no_padding = false;
};

struct Appending {
  ir::Graph graph;
  CachePlan plan;
};

/// Returns a graph in which the input and the output of each continuation are one tensor, whose length is
/// rounded up to a capacity. That shape changes only once in many runs. No two continuations may have the
/// same input. A cache that grows also has room for `reserved` slices, which may be a new symbol.
///
/// If the batch size or the number of new slices is 1 in this run, the graph is specialised for that, under a
/// guard. With one new slice, it is also specialised for a batch of up to 4.
///
/// The graph may gain checks of what it assumes about the data: that no row skips a position, and, unless the
/// caller `expects_padding`, that a batch of one row continues at the end of its past, so that nothing need
/// be deferred. A run that fails one has left its inputs intact, and must be repeated with another graph.
Appending with_appends(const ir::Graph& graph, std::span<const Continuation> continuations,
                       const ir::Expr& reserved, bool expects_padding);

/// The shape of the slices that one run writes.
ir::Shape added_shape(const ir::Graph& graph, const Continuation& continuation);
std::vector<ir::Expr> symbols_in(std::span<const ir::Expr> expressions);

}  // namespace pumice::passes
