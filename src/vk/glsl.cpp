#include "vk/glsl.hpp"

#include <glslang/Public/ResourceLimits.h>
#include <glslang/Public/ShaderLang.h>
#include <glslang/SPIRV/GlslangToSpv.h>

#include <climits>

#include "support/fail.hpp"

namespace pumice::vk::detail {
namespace {

constexpr int kDefaultGlslVersion = 450;

/// The device's own limits are checked on the SPIR-V, so that the result does not depend on the device.
TBuiltInResource generous_limits() {
  TBuiltInResource limits = *GetDefaultResources();
  limits.maxComputeWorkGroupSizeX = limits.maxComputeWorkGroupSizeY = limits.maxComputeWorkGroupSizeZ =
      INT_MAX;
  return limits;
}

}  // namespace

std::vector<uint32_t> compile_glsl(const std::string& source, Version spirv, std::string_view name) {
  // Never finalised: other threads or libraries may be compiling until the process ends.
  static const bool kIsInitialised = glslang::InitializeProcess();
  ensure(kIsInitialised, "glslang starts");

  const bool is_floor = spirv < Version{1, 5};
  glslang::TShader shader(EShLangCompute);
  const char* characters = source.c_str();
  shader.setStrings(&characters, 1);
  shader.setEnvInput(glslang::EShSourceGlsl, EShLangCompute, glslang::EShClientVulkan, 100);
  shader.setEnvClient(glslang::EShClientVulkan,
                      is_floor ? glslang::EShTargetVulkan_1_1 : glslang::EShTargetVulkan_1_2);
  shader.setEnvTarget(glslang::EShTargetSpv,
                      is_floor ? glslang::EShTargetSpv_1_3 : glslang::EShTargetSpv_1_5);

  const auto rules = static_cast<EShMessages>(EShMsgSpvRules | EShMsgVulkanRules);
  const TBuiltInResource limits = generous_limits();
  glslang::TProgram program;
  program.addShader(&shader);
  if (!shader.parse(&limits, kDefaultGlslVersion, false, rules) || !program.link(rules)) {
    fail<ArgumentError>("the shader {} does not compile:\n{}{}", quote(name), shader.getInfoLog(),
                        program.getInfoLog());
  }
  std::vector<uint32_t> words;
  glslang::SpvOptions options;
  options.disableOptimizer = true;
  glslang::GlslangToSpv(*program.getIntermediate(EShLangCompute), words, &options);
  return words;
}

void warm_up_glsl_compiler() { compile_glsl("#version 450\nvoid main() {}", {1, 5}, "warm-up"); }

Version glsl_compiler_version() {
  const glslang::Version version = glslang::GetVersion();
  return {static_cast<uint32_t>(version.major), static_cast<uint32_t>(version.minor)};
}

std::string glsl_compiler_identity() {
  const glslang::Version version = glslang::GetVersion();
  return text("Pumice {} glslang {}.{}.{}", PUMICE_VERSION, version.major, version.minor, version.patch);
}

}  // namespace pumice::vk::detail
