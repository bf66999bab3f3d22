#include "runtime/target.hpp"

#include <algorithm>

namespace pumice::runtime {
namespace {

int as_int(uint64_t limit) { return static_cast<int>(std::min<uint64_t>(limit, INT32_MAX)); }

/// The largest shape that the template can load, which is in whole vectors of eight halves.
std::optional<codegen::Extent3> best_fragment(const vk::Capabilities& capabilities) {
  std::optional<codegen::Extent3> best;
  for (const vk::FragmentShape& shape : capabilities.fragment_shapes) {
    const codegen::Extent3 fragment{as_int(shape.m), as_int(shape.n), as_int(shape.k)};
    const bool fits = std::ranges::all_of(std::array{shape.m, shape.n, shape.k},
                                          [](uint32_t size) { return size == 8 || size == 16; });
    if (fits && (!best || fragment.volume() > best->volume())) best = fragment;
  }
  return best;
}

}  // namespace

codegen::Target target_for(const vk::Capabilities& capabilities) {
  const vk::Limits& limits = capabilities.limits;
  codegen::Target target{
      .group_invocations = as_int(std::min(limits.group_invocations, limits.group_size[0])),
      .shared_bytes = as_int(limits.shared_bytes),
      .storage_buffers = as_int(limits.storage_buffers),
      .push_bytes = as_int(limits.push_bytes),
      .groups_per_axis = as_int(limits.group_count[0]),
      .binding_bytes = static_cast<int64_t>(limits.binding_bytes),
      .binding_alignment = static_cast<int64_t>(limits.binding_alignment),
      .is_software = capabilities.kind == vk::DeviceKind::software,
      .has_float64 = capabilities.features.float64,
      .can_preserve_specials = capabilities.features.preserve_specials_float32,
      .fragment = best_fragment(capabilities),
      // The tiles are made for 32 wherever a device offers a choice.
      .subgroup_size =
          as_int(std::clamp(32U, capabilities.min_subgroup_size, capabilities.max_subgroup_size)),
  };
  if (capabilities.cores > 0) target.cores = as_int(capabilities.cores);
  return target;
}

}  // namespace pumice::runtime
