// What the engine needs of this layer beyond <pumice/vk.hpp>. None of it is promised to users.
#pragma once

#include <pumice/error.hpp>
#include <pumice/vk.hpp>

namespace pumice::vk::detail {

/// The machine code that the driver makes of a shader, if it hands that over. Only the same device and driver
/// will take it back.
std::string driver_code_of(const Device& device, const PipelineSource& source);

/// Told of a pipeline that the driver has failed to build. Several threads may call it at once.
using OnPipelineFailure = std::function<void(size_t source, const DeviceError& error)>;

/// Like `Device::pipelines`, given for each source what `driver_code_of` gave on any device, or nothing. With
/// `on_failure`, a pipeline that the driver fails to build is left empty, and the others are still built.
/// The shaders must stay within their buffers, as the driver may be told to drop its bounds checks.
std::vector<Pipeline> pipelines_from(const Device& device, std::span<const PipelineSource> sources,
                                     std::span<const std::string_view> driver_code,
                                     const std::function<void()>& on_built,
                                     const OnPipelineFailure& on_failure = {});

/// Returns the verdict of `probe`. It is called only the first time that this device is asked about `name`.
bool probe_once(const Device& device, const std::string& name, const std::function<bool()>& probe);

/// What the driver's compiler made of a shader. A figure that the driver does not report is absent.
struct PipelineStatistics {
  /// 32-bit registers of one invocation. Intel instead counts the general registers that a whole subgroup
  /// needs before spilling, which may be more than the hardware has.
  std::optional<int64_t> registers;
  /// Above 0 if any value had to leave the registers for memory. Some drivers count registers and others
  /// count stores, so compare it only between pipelines of one device.
  std::optional<int64_t> spills;
  /// Private memory of one invocation, which holds spills and arrays that are indexed at run time.
  std::optional<int64_t> scratch_bytes;
  /// The occupancy: how many subgroups (AMD's waves) a SIMD holds at once. Apple and Adreno count per core.
  std::optional<int64_t> subgroups_per_simd;
  std::optional<int64_t> instructions;

  bool operator==(const PipelineStatistics&) const = default;
};

/// Read when the pipeline was built, so this does not call the driver. Empty without
/// `Features::pipeline_statistics`.
PipelineStatistics statistics_of(const Pipeline& pipeline);

/// Differs between devices, driver versions, families and sets of features, so that it can key what is cached
/// about a device.
const std::string& cache_identity_of(const Device& device);
/// Empty if the device was opened without a cache.
const std::string& cache_folder_of(const Device& device);

/// Whether no work can succeed on it any more.
bool is_lost(const Device& device);

/// The reverse of `list_features`.
Features features_where(const std::function<bool(std::string_view name)>& is_present);

/// For a device that `pumice devices --json` listed before it wrote "family". Derives the family and the
/// features that were added with it, and applies today's quirks, so that the result matches the real device.
void complete_old_listing(Capabilities& device);

/// The profiles that a model can be compiled for.
std::vector<std::string_view> profile_names();
/// Of a device that has exactly what the profile allows. Throws ArgumentError for an unknown name.
Capabilities capabilities_of_profile(const std::string& name);

/// The version of SPIR-V that Pumice uses with this one of Vulkan.
Version spirv_for(Version vulkan);

/// In the usual form, of 36 characters.
std::string uuid_of(const Capabilities& device);

}  // namespace pumice::vk::detail
