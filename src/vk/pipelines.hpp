// The caches between a shader's source and a pipeline, in memory and on disk.
#pragma once

#include <pumice/vk.hpp>

#include <tuple>

#include "support/disk_cache.hpp"
#include "support/object_cache.hpp"
#include "vk/api.hpp"
#include "vk/private_api.hpp"
#include "vk/reflection.hpp"

namespace pumice::vk::detail {

struct Shader {
  std::vector<uint32_t> spirv;
  ShaderInterface needs;
};

struct PipelineLayout {
  std::shared_ptr<const Unique<VkDescriptorSetLayout>> set_layout;
  Unique<VkPipelineLayout> handle;
  /// Fills the set from a VkDescriptorBufferInfo for each binding. Null if there is no binding.
  Unique<VkDescriptorUpdateTemplate> update;
};

/// What a Pipeline, and each recording that uses it, keeps alive.
struct PipelineState : std::enable_shared_from_this<PipelineState> {
  const Context* context = nullptr;
  std::string name;
  ShaderInterface shader;
  bool is_sliceable = false;
  std::shared_ptr<const PipelineLayout> layout;
  Unique<VkPipeline> handle;
  PipelineStatistics statistics;
};

/// What is known of a shader's accesses to its buffers. An application's shader may have come to rely on a
/// driver's bounds checks, so only the compiler's shaders are built without them.
enum class Accesses : uint8_t { unknown, in_bounds };

/// Safe to call from several threads.
class Pipelines {
 public:
  explicit Pipelines(const Context& context);

  /// Builds those that are missing in parallel. See private_api.hpp for `driver_code`, which may be empty.
  std::vector<std::shared_ptr<const PipelineState>> get(std::span<const PipelineSource> sources,
                                                        Accesses accesses,
                                                        std::span<const std::string_view> driver_code,
                                                        const std::function<void()>& on_built,
                                                        const OnPipelineFailure& on_failure);
  std::string driver_code_of(const PipelineSource& source);
  void trim();
  void add_stats(std::map<std::string, int64_t>& stats) const;

 private:
  /// The GLSL and the SPIR-V, of which one is empty.
  using ShaderKey = std::tuple<std::string, std::vector<uint32_t>>;

  PipelineState build(const PipelineSource& source, Accesses accesses, std::string_view driver_code);
  std::shared_ptr<const Shader> shader_for(const PipelineSource& source);
  Shader make_shader(const PipelineSource& source);
  std::vector<uint32_t> load_or_compile(const PipelineSource& source);
  std::shared_ptr<const PipelineLayout> layout_for(const ShaderInterface& shader);
  Unique<VkPipeline> create_pipeline(const Shader& shader, const PipelineSource& source, Accesses accesses,
                                     VkPipelineLayout layout, std::string_view driver_code);

  const Context& context_;
  DiskCache disk_;
  ObjectCache<ShaderKey, Shader> shaders_;
  ObjectCache<std::tuple<uint32_t, bool>, Unique<VkDescriptorSetLayout>> set_layouts_;
  ObjectCache<std::tuple<uint32_t, bool, uint64_t>, PipelineLayout> layouts_;
  ObjectCache<std::tuple<ShaderKey, uint32_t, bool, bool, Accesses>, PipelineState> pipelines_;
  std::atomic<int64_t> shaders_compiled_ = 0;
  std::atomic<int64_t> shaders_loaded_ = 0;
  std::atomic<int64_t> pipelines_loaded_ = 0;
};

/// Whether this release has compiled GLSL into the folder before, and so may well find all it needs there.
bool is_cache_warm(const std::string& cache_folder);

}  // namespace pumice::vk::detail
