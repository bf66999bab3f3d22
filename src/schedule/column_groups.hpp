// Makes a step of an LSTM or a GRU one dispatch, where the barrier before a second would take a third of its
// time.
//
// Such a step is a matmul with several gates for each unit, and an elementwise kernel that combines the
// gates. Fusion cannot make that kernel an epilogue, since it reads several sums. But every matmul template
// hands four neighbouring columns to one invocation. So if the gates of a unit are neighbours, it can be one.
//
//   before:  s = h * R;    barrier;    state[part, u] = f(part, s[4u], s[4u + 1], s[4u + 2], s[4u + 3])
//   after:   column 4u + part of h * R stores f(part, the sums of the columns 4u to 4u + 3)
#pragma once

#include "passes/kernel_graph.hpp"
#include "schedule/linear_index.hpp"

namespace pumice::schedule {

void fuse_column_groups(passes::KernelGraph& graph);

/// For a printer that holds the sums of neighbouring columns, `sum_at(0)` being the first of a group. Adds
/// the group of column `column` to `point`, and returns whether that column stores a result.
bool place_column_group(const Kernel& kernel, int column, const std::function<Expr(int)>& sum_at,
                        Point& point);

}  // namespace pumice::schedule
