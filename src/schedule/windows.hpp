// Register tiles for windows that slide over an image: pooling, depthwise convolution, and convolution in
// groups that are too narrow for a matrix unit.
//
// An invocation computes a vector of channels for several neighbouring pixels. Each iteration of its loop
// takes one row of the window, whose pixels and weights it loads once for all those neighbours.
#pragma once

#include "schedule/context.hpp"

namespace pumice::schedule {

/// Returns a mapping with a coarsened axis, and the condition under which it has enough points to fill the
/// device. Returns nothing if the kernel has no such window, or the device too few registers.
struct WindowTile {
  Expr condition;
  LoopMapping mapping;
};
std::optional<WindowTile> window_tile_of(const Kernel& kernel, int vector_width, const Context& context);

/// If the kernel is a convolution whose groups have so few channels that a register tile beats a matmul's
/// tile, returns it in a form for which `window_tile_of` finds one.
std::optional<Kernel> as_narrow_groups(const Kernel& kernel, const Context& context);

}  // namespace pumice::schedule
