#include "runtime/target.hpp"

#include <algorithm>
#include <pumice/error.hpp>

#include "codegen/form.hpp"
#include "support/format.hpp"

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

constexpr int kQuadSubgroup = 32;

bool passes(const vk::Device& device, const plan::ShaderSource& shader, const Precompiled& precompiled) {
  std::array<uint32_t, kQuadSubgroup> verdicts{};
  std::optional<vk::Pipeline> probe;
  try {
    probe = precompiled.pipelines(device, {&shader, 1}).front();
  } catch (const DeviceError&) {
    return false;
  }
  const vk::Buffer buffer(device, sizeof verdicts);
  device.stream().dispatch({.pipeline = *probe, .buffers = {vk::write(buffer.range())}});
  device.stream().download(buffer.range(), std::as_writable_bytes(std::span(verdicts)));
  return std::ranges::count(verdicts, 1U) == std::ssize(verdicts);
}

codegen::HalfConversion half_conversion_for(const vk::Capabilities& device) {
  using enum codegen::HalfConversion;
  const vk::Features& has = device.features;
  if (!has.float16 || !has.round_to_even_float16 || !has.preserve_specials_float16) return by_integers;
  if (has.preserve_subnormals_float16) return native;
  // lavapipe converts with the CPU's instructions, which keep subnormals.
  return device.kind == vk::DeviceKind::software ? native_without_subnormal_mode : by_integers;
}

codegen::Target unprobed_target(const vk::Capabilities& capabilities) {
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
      .can_round_to_even = capabilities.features.round_to_even_float32,
      .half_conversion = half_conversion_for(capabilities),
      .fragment = best_fragment(capabilities),
      // The tiles are made for 32 wherever a device offers a choice.
      .subgroup_size =
          as_int(std::clamp(32U, capabilities.min_subgroup_size, capabilities.max_subgroup_size)),
      .has_shuffles = capabilities.features.subgroup_shuffle && capabilities.features.subgroup_size_control,
  };
  if (capabilities.cores > 0) target.cores = as_int(capabilities.cores);
  if (!target.has_shuffles) target.fragment.reset();
  return target;
}

/// Each probe counts only if those before it have passed.
codegen::Target probed_target(const vk::Capabilities& device,
                              const std::function<bool(const plan::ShaderSource&)>& passes) {
  const std::vector<plan::ShaderSource> probes = probes_for(device);
  const auto passed = std::ranges::find_if_not(probes, passes) - probes.begin();
  codegen::Target target = unprobed_target(device);
  if (passed >= 1) target.quads = codegen::Quads::native;
  target.quads_take_bytes = passed >= 2;
  return target;
}

}  // namespace

std::vector<plan::ShaderSource> probes_for(const vk::Capabilities& device) {
  const codegen::Target target = unprobed_target(device);
  if (target.fragment != codegen::Extent3{16, 16, 16} || target.subgroup_size != kQuadSubgroup) return {};
  const auto probe_of = [](const codegen::Form& form) {
    const std::string glsl = codegen::quad_probe(form);
    return plan::ShaderSource{glsl, digest_of(glsl), kQuadSubgroup};
  };
  std::vector probes{probe_of(codegen::kHalfQuads)};
  if (device.features.cooperative_matrix_int8) probes.push_back(probe_of(codegen::kByteQuads));
  return probes;
}

codegen::Target expected_target(const vk::Capabilities& device) {
  return probed_target(device,
                       [&](const plan::ShaderSource&) { return device.vendor == vk::Vendor::nvidia; });
}

codegen::Target target_for(const vk::Device& device, const Precompiled& precompiled) {
  return probed_target(device.capabilities(),
                       [&](const plan::ShaderSource& probe) { return passes(device, probe, precompiled); });
}

std::optional<codegen::Target> lowered_to(const codegen::Target& own, codegen::Target profile) {
  using T = codegen::Target;
  const auto offers = [&](auto... field) { return (... && (own.*field >= profile.*field)); };
  const bool fits =
      offers(&T::group_invocations, &T::shared_bytes, &T::storage_buffers, &T::push_bytes,
             &T::groups_per_axis, &T::binding_bytes, &T::has_float64, &T::has_integer_dot_product,
             &T::can_preserve_specials, &T::can_round_to_even, &T::has_shuffles) &&
      (profile.half_conversion == codegen::HalfConversion::by_integers ||
       profile.half_conversion == own.half_conversion) &&
      (!profile.has_shuffles || own.subgroup_size == profile.subgroup_size);
  if (!fits || own.fragment) return std::nullopt;
  // Any program runs with any of these.
  profile.binding_alignment = own.binding_alignment;
  profile.cores = own.cores;
  profile.submission_cost = own.submission_cost;
  return profile;
}

std::string describe(const codegen::Target& target, vk::Version spirv) {
  const codegen::Extent3 fragment = target.fragment.value_or(codegen::Extent3{});
  const std::vector<int64_t> numbers{target.group_invocations,
                                     target.shared_bytes,
                                     target.storage_buffers,
                                     target.push_bytes,
                                     target.groups_per_axis,
                                     target.binding_bytes,
                                     target.cores,
                                     fragment.rows,
                                     fragment.columns,
                                     fragment.depth,
                                     static_cast<int64_t>(target.quads),
                                     static_cast<int64_t>(target.half_conversion),
                                     target.subgroup_size};
  const std::array flags{target.wants_small_shaders,     target.has_float64,
                         target.has_integer_dot_product, target.can_preserve_specials,
                         target.quads_take_bytes,        target.has_shuffles,
                         target.can_round_to_even};
  return text("SPIR-V {} {} {}", spirv, numbers, flags);
}

}  // namespace pumice::runtime
