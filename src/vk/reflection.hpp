// What a shader needs, read from its SPIR-V, so that callers need not repeat it and cannot get it wrong.
//
// The reader is our own: SPIRV-Cross would add 1 MB to the wheel, and neither it nor SPIRV-Reflect reports
// which buffers a shader stores to.
#pragma once

#include <pumice/vk_capabilities.hpp>

#include <optional>
#include <span>

namespace pumice::vk::detail {

struct ShaderInterface {
  uint32_t storage_buffers = 0;
  /// Bit i is set if the code stores to storage binding i.
  uint64_t written_buffers = 0;
  /// 0 without a uniform block.
  uint64_t parameter_bytes = 0;
  uint64_t push_bytes = 0;
  /// Without padding, which drivers may add.
  uint64_t shared_bytes = 0;
  std::array<uint64_t, 3> group_size{1, 1, 1};
  Version spirv;
  Features features;
  /// The number of a SPIR-V capability that needs a feature which `Features` does not have.
  std::optional<uint32_t> foreign_capability;

  [[nodiscard]] bool writes(size_t binding) const { return ((written_buffers >> binding) & 1U) != 0; }
};

/// Throws ArgumentError for a module that is cut short or binds resources in another way than
/// PipelineSource describes. It does not validate the module beyond that.
ShaderInterface reflect(std::span<const uint32_t> spirv, std::string_view name);

/// Throws UnsupportedError for a shader that needs more than the device has.
void check_fits(const ShaderInterface& shader, const Capabilities& device, std::string_view name);

}  // namespace pumice::vk::detail
