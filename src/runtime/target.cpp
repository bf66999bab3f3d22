#include "runtime/target.hpp"

#include <algorithm>
#include <pumice/error.hpp>

#include "codegen/form.hpp"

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

bool passes_quad_probe(const vk::Device& device, const codegen::Form& form) {
  std::array<uint32_t, 32> verdicts{};
  std::optional<vk::Pipeline> probe;
  try {
    probe = device.pipeline({.glsl = codegen::quad_probe(form), .subgroup_size = verdicts.size()});
  } catch (const DeviceError&) {
    return false;
  }
  const vk::Buffer buffer(device, sizeof verdicts);
  device.stream().dispatch({.pipeline = *probe, .buffers = {vk::write(buffer.range())}});
  device.stream().download(buffer.range(), std::as_writable_bytes(std::span(verdicts)));
  return std::ranges::count(verdicts, 1U) == std::ssize(verdicts);
}

}  // namespace

codegen::Target target_for(const vk::Device& device) {
  const vk::Capabilities& capabilities = device.capabilities();
  const vk::Limits& limits = capabilities.limits;
  codegen::Target target{
      .group_invocations = as_int(std::min(limits.group_invocations, limits.group_size[0])),
      .shared_bytes = as_int(limits.shared_bytes),
      .storage_buffers = as_int(limits.storage_buffers),
      .push_bytes = as_int(limits.push_bytes),
      .groups_per_axis = as_int(limits.group_count[0]),
      .binding_bytes = static_cast<int64_t>(limits.binding_bytes),
      .binding_alignment = static_cast<int64_t>(limits.binding_alignment),
      .submission_cost = limits.submission_cost,
      .cost_per_byte = vk::kCostPerByte,
      .wants_small_shaders = capabilities.kind == vk::DeviceKind::software,
      .has_float64 = capabilities.features.float64,
      .has_integer_dot_product = capabilities.features.integer_dot_product,
      .can_preserve_specials = capabilities.features.preserve_specials_float32,
      .fragment = best_fragment(capabilities),
      // The tiles are made for 32 wherever a device offers a choice.
      .subgroup_size =
          as_int(std::clamp(32U, capabilities.min_subgroup_size, capabilities.max_subgroup_size)),
      .has_shuffles = capabilities.features.subgroup_shuffle && capabilities.features.subgroup_size_control,
  };
  if (capabilities.cores > 0) target.cores = as_int(capabilities.cores);
  if (!target.has_shuffles) target.fragment.reset();
  const bool may_have_quads = target.fragment == codegen::Extent3{16, 16, 16} && target.subgroup_size == 32;
  if (may_have_quads && passes_quad_probe(device, codegen::kHalfQuads)) {
    target.quads = codegen::Quads::native;
    target.quads_take_bytes =
        capabilities.features.cooperative_matrix_int8 && passes_quad_probe(device, codegen::kByteQuads);
  }
  return target;
}

}  // namespace pumice::runtime
