// Turns outputs that continue an input, as a decoder's keys and values do, into writes to spare room after
// it.
#pragma once

#include "ir/graph.hpp"

namespace pumice::passes {

/// An output whose first slices along `axis` are an input's. Both are positions in a graph.
struct Continuation {
  size_t output;
  size_t input;
  size_t axis;

  bool operator==(const Continuation&) const = default;
};

/// It takes a look at the outputs alone.
std::vector<Continuation> find_continuations(const ir::Graph& graph);

/// A graph in which the input and the output of each continuation are one tensor with room to spare, whose
/// shape changes only once in many runs. Where the batch or the count of new slices is 1, it holds only for
/// that.
///
/// No two continuations may have one input.
///
/// Data may decide how much of an input is kept. The graph then assumes that all of it is, and gains checks
/// that fail otherwise. Such a run has left its inputs intact, and must be repeated without appends.
ir::Graph with_appends(const ir::Graph& graph, std::span<const Continuation> continuations);

/// The symbols' values that later runs would have once the room is full. A mask's length grows with the
/// inputs, so each symbol that equals an old or a new length is raised. It is a guess, for planning ahead.
class Growth {
 public:
  Growth() = default;
  Growth(const ir::Graph& graph, const ir::Graph& appending, std::span<const Continuation> continuations);

  [[nodiscard]] std::vector<int64_t> when_full(std::span<const int64_t> symbol_values) const;

 private:
  /// The old length, the new one, and the room, of each kind of continuation.
  std::vector<ir::Shape> lengths_;
  /// The symbols that size what is appended.
  std::vector<int64_t> steady_;
};

}  // namespace pumice::passes
