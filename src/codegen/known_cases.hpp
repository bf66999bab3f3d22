// Small shaders whose results the host knows. Drivers have had faults in each optional path that the compiler
// uses, so the runtime runs these before it trusts a path.
#pragma once

#include "target/device_facts.hpp"

namespace pumice::codegen {

/// A shader for one workgroup. It reads `operands` from binding 1, and must write `expected` to binding 0.
/// The operands are chosen so that nothing is rounded on the way, so the results must be exact.
struct KnownCase {
  /// The path that it checks.
  std::string name;
  std::string glsl;
  /// As `Shader::subgroup_size`.
  int subgroup_size = 0;
  std::vector<uint32_t> operands{};
  std::vector<uint32_t> expected{};
};

inline constexpr std::string_view kShuffles = "subgroup shuffles";
inline constexpr std::string_view kConversions = "float16 conversions";

/// Has the unit's name.
KnownCase known_case_of(const target::MatrixUnit& unit, const target::Features& features);
/// For `Features::subgroup_shuffle`.
KnownCase known_case_of_shuffles(int subgroup_size);
/// For `Features::exact_float16_conversion`.
KnownCase known_case_of_conversions(const target::Features& features);

}  // namespace pumice::codegen
