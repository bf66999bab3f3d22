// Makes a decoder's KV cache grow in place.
//
// An exported decoder concatenates the past keys with the new ones, which would copy the whole cache in every
// step. This pass keeps the cache in a buffer with spare capacity, and writes only the new slices.
//
//   before:  present = concat(past, new)
//   after:   cache[length .. length + count] = new;    past and present are both views of cache
#pragma once

#include "ir/graph.hpp"

namespace pumice::passes {

/// An output that begins, along `axis`, with all the slices of an input. `output` and `input` are positions
/// in the graph.
struct Continuation {
  size_t output;
  size_t input;
  size_t axis;

  bool operator==(const Continuation&) const = default;
};

/// This is cheap, since it looks only at the definitions of the outputs.
std::vector<Continuation> find_continuations(const ir::Graph& graph);

/// Returns a graph in which the input and the output of each continuation are one tensor, whose length is
/// rounded up to a capacity. That shape changes only once in many runs. No two continuations may have the
/// same input.
///
/// If the batch size or the number of new slices is 1 in this run, the graph is specialised for that, under a
/// guard.
///
/// In some models, data decides how much of the input is kept. The graph then assumes that all of it is, and
/// gains checks that fail if not. A run that fails them has left its inputs intact, and must be repeated
/// without appends.
ir::Graph with_appends(const ir::Graph& graph, std::span<const Continuation> continuations);

/// Predicts the values that the symbols will have once the caches are full, so that one recording can serve
/// all the steps until then. It is only a guess: an attention mask grows with the cache but has a symbol of
/// its own, so every symbol whose value equals a cache's old or new length is assumed to grow too.
class Growth {
 public:
  Growth() = default;
  Growth(const ir::Graph& graph, const ir::Graph& appending, std::span<const Continuation> continuations);

  [[nodiscard]] std::vector<int64_t> when_full(std::span<const int64_t> symbol_values) const;

 private:
  /// For each distinct cache: its old length, its new length and its capacity.
  std::vector<ir::Shape> lengths_;
  /// The numbers of the symbols that do not grow, since they give the shape of the new slices.
  std::vector<int64_t> steady_;
};

}  // namespace pumice::passes
