#include "runtime/self_checks.hpp"

#include <algorithm>
#include <cstdio>

#include "codegen/known_cases.hpp"
#include "runtime/device_facts.hpp"
#include "support/disk_cache.hpp"
#include "support/format.hpp"
#include "support/os.hpp"
#include "support/settings.hpp"
#include "vk/glsl.hpp"

namespace pumice::runtime {
namespace {

using codegen::KnownCase;

constexpr std::string_view kRight = "right";
constexpr std::string_view kWrong = "wrong";

std::vector<KnownCase> cases_for(const target::DeviceFacts& claimed) {
  std::vector<KnownCase> cases;
  if (claimed.features.subgroup_shuffle)
    cases.push_back(codegen::known_case_of_shuffles(claimed.subgroup_size));
  if (claimed.features.exact_float16_conversion)
    cases.push_back(codegen::known_case_of_conversions(claimed.features));
  for (const target::MatrixUnit& unit : claimed.matrix_units) {
    if (!unit.is_universal() && !unit.splits_float32)
      cases.push_back(codegen::known_case_of(unit, claimed.features));
  }
  return cases;
}

plan::ShaderSource shader_of(const KnownCase& known) {
  return {known.glsl, digest_of(known.glsl), known.subgroup_size};
}

/// A sum of zero may have either sign.
bool is_same_result(uint32_t a, uint32_t b) { return a == b || (a | b) << 1U == 0; }

/// Returns whether each case was computed rightly, or nothing for one whose shader the driver failed to
/// build.
std::vector<std::optional<bool>> run_cases(const vk::Device& device,
                                           const std::vector<const KnownCase*>& cases,
                                           const Precompiled& precompiled) {
  std::vector<plan::ShaderSource> shaders;
  for (const KnownCase* known : cases) shaders.push_back(shader_of(*known));
  std::vector<std::optional<bool>> verdicts(cases.size(), false);
  const std::vector<vk::Pipeline> pipelines = precompiled.pipelines(
      device, shaders, nullptr, [&](size_t i, const DeviceError&) { verdicts[i].reset(); });
  for (size_t i = 0; i < cases.size(); ++i) {
    if (!verdicts[i]) continue;
    // The results start as a NaN, which no case expects, so a shader that writes nothing is wrong.
    std::vector<uint32_t> results(cases[i]->expected.size(), UINT32_MAX);
    const vk::Buffer written(device, std::span(results).size_bytes());
    const vk::Buffer read(device, std::span(cases[i]->operands).size_bytes());
    device.stream().upload(written.range(), std::as_bytes(std::span(results)));
    device.stream().upload(read.range(), std::as_bytes(std::span(cases[i]->operands)));
    std::vector buffers{vk::write(written.range()), vk::read(read.range())};
    device.stream().dispatch({.pipeline = pipelines[i], .buffers = buffers});
    device.stream().download(written.range(), std::as_writable_bytes(std::span(results)));
    verdicts[i] = std::ranges::equal(results, cases[i]->expected, is_same_result);
  }
  return verdicts;
}

/// Takes each verdict from the cache folder, or else runs the case and stores it there.
std::vector<bool> find_verdicts(const vk::Device& device, const std::vector<KnownCase>& cases,
                                const Precompiled& precompiled) {
  const std::string& folder = vk::detail::cache_folder_of(device);
  DiskCache cache(folder.empty() ? "" : folder + "/checks", 1 << 20);
  const auto key_of = [&](const KnownCase& known) {
    return text("{} {} {} {} {}", vk::detail::glsl_compiler_identity(), vk::detail::cache_identity_of(device),
                known.glsl, known.operands, known.expected);
  };
  std::vector<bool> passed;
  std::vector<const KnownCase*> unknown;
  for (const KnownCase& known : cases) {
    const std::optional<std::string> stored = cache.load(key_of(known));
    passed.push_back(stored == kRight);
    if (!stored) unknown.push_back(&known);
  }
  if (unknown.empty()) return passed;
  const std::vector<std::optional<bool>> verdicts = run_cases(device, unknown, precompiled);
  for (size_t i = 0; i < unknown.size(); ++i) {
    passed[unknown[i] - cases.data()] = verdicts[i] == true;
    // A failure to build may have been for want of memory, so the next process tries again.
    if (verdicts[i]) cache.store(key_of(*unknown[i]), verdicts[i] == true ? kRight : kWrong);
    if (verdicts[i] == true) continue;
    const std::string notice = text(
        "pumice: the driver of {} failed a check of {}, so Pumice does without them. Results stay right, but "
        "may take longer. Please report it, with the output of `pumice doctor`.\n",
        quote(device.capabilities().name), unknown[i]->name);
    os::write_text(stderr, notice);
  }
  cache.prune();
  return passed;
}

std::vector<SelfCheck> check(const vk::Device& device, const target::DeviceFacts& claimed,
                             const Precompiled& precompiled) {
  const std::vector<KnownCase> cases = cases_for(claimed);
  const bool skips = read_settings().skip_checks;
  // The first case that this device has not seen finds the verdicts of all, so that their shaders are built
  // in parallel.
  std::vector<bool> verdicts;
  std::vector<SelfCheck> checks;
  for (size_t i = 0; i < cases.size(); ++i) {
    const auto find = [&]() -> bool {
      if (verdicts.empty()) verdicts = find_verdicts(device, cases, precompiled);
      return verdicts[i];
    };
    checks.push_back({cases[i].name, skips || vk::detail::probe_once(device, cases[i].glsl, find)});
  }
  return checks;
}

}  // namespace

std::vector<SelfCheck> self_checks_of(const vk::Device& device) {
  return check(device, expected_facts(device.capabilities()), {});
}

target::DeviceFacts checked_facts(const vk::Device& device, target::DeviceFacts claimed,
                                  const Precompiled& precompiled) {
  const std::vector<SelfCheck> checks = check(device, claimed, precompiled);
  const auto has_failed = [&](std::string_view name) {
    return std::ranges::any_of(checks,
                               [&](const SelfCheck& each) { return each.name == name && !each.passed; });
  };
  const bool lacks_shuffles = has_failed(codegen::kShuffles);
  const bool lacks_conversions = has_failed(codegen::kConversions);
  if (lacks_shuffles) claimed.features.subgroup_shuffle = false;
  if (lacks_conversions)
    claimed.features.exact_float16_conversion = claimed.features.float16_subnormal_mode = false;
  std::erase_if(claimed.matrix_units, [&](const target::MatrixUnit& unit) {
    const bool computes_in_float16 = unit.splits_float32 ||
                                     unit.requirement == target::Requirement::float16_arithmetic ||
                                     unit.requirement == target::Requirement::float16_dot_product;
    // A unit that splits float32 has no check of its own, since it uses the instructions of another.
    const auto fails_with_same_instructions = [&](const target::MatrixUnit& other) {
      return other.format == unit.format && other.helpers == unit.helpers && has_failed(other.name);
    };
    return has_failed(unit.name) ||
           (unit.splits_float32 &&
            std::ranges::any_of(target::matrix_units(), fails_with_same_instructions)) ||
           (lacks_shuffles && unit.needs_full_subgroups) || (lacks_conversions && computes_in_float16);
  });
  return claimed;
}

std::vector<plan::ShaderSource> check_shaders_for(const target::DeviceFacts& claimed) {
  std::vector<plan::ShaderSource> shaders;
  std::ranges::transform(cases_for(claimed), std::back_inserter(shaders), shader_of);
  return shaders;
}

}  // namespace pumice::runtime
