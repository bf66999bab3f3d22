// Chooses the nodes to keep in float32 after a float16 overflow.
//
// An infinity hides all overflows downstream of it, so widening only the kernel that reported one could take
// a compile for each layer of a model. Widening everything at once would give up float16's speed for one
// tensor. So each attempt reaches further than the one before, and the third is the last.
#pragma once

#include <set>

#include "ir/graph.hpp"
#include "plan/program.hpp"

namespace pumice::runtime {

enum class Widening : uint8_t {
  none,
  /// The kernels that overflowed, and those that do the same work in later layers.
  same_kernels,
  /// Those that overflowed, and all that depends on them.
  downstream,
  whole_segment,
};

/// The labels of the nodes to keep in float32. `overflows` are positions in the program's `overflow_checks`,
/// in order.
std::set<std::string> nodes_to_widen(Widening reach, const ir::Graph& graph, const plan::Program& program,
                                     std::span<const size_t> overflows);

}  // namespace pumice::runtime
