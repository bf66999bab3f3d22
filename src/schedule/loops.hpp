// Chooses the LoopMapping of a kernel that is not tiled.
#pragma once

#include "schedule/context.hpp"

namespace pumice::schedule {

/// `row_axis` is as in LoopMapping.
Candidates loop_candidates(const Kernel& kernel, const Context& context,
                           const std::optional<Expr>& row_axis = std::nullopt);

/// The mapping of the kernel's prologue in a workgroup of this size. Returns nothing if it has no prologue.
std::optional<LoopMapping> prologue_mapping_of(const Kernel& kernel, int workgroup_size,
                                               const passes::StorageMap& storage);

/// The kernel's outer axes as a LoopMapping counts them. A coarsened axis is replaced by `coarse_axis_of`,
/// and a row axis by `row_group_axis_of`.
ir::Indices mapped_outer_axes(const Kernel& kernel, const LoopMapping& mapping);
/// The kernel's inner axes without those that are written out.
ir::Indices mapped_inner_axes(const Kernel& kernel, const LoopMapping& mapping);
/// The axis that counts groups of `LoopMapping::coarsening` points along the coarsened axis, or 0 if there is
/// just one group.
Expr coarse_axis_of(const Kernel& kernel, const LoopMapping& mapping);
/// The axis that counts groups of `LoopMapping::rows` rows, or 0 if there is just one group.
Expr row_group_axis_of(const LoopMapping& mapping);

}  // namespace pumice::schedule
