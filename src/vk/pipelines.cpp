#include "vk/pipelines.hpp"

#include <algorithm>
#include <bit>
#include <cstring>

#include "support/bytes.hpp"
#include "support/digest.hpp"
#include "support/fail.hpp"
#include "support/parallel.hpp"
#include "vk/context.hpp"
#include "vk/extensions.hpp"
#include "vk/glsl.hpp"
#include "vk/pipeline_statistics.hpp"

namespace pumice::vk {

namespace detail {
namespace {

constexpr uint64_t kDiskCacheBytes = 256 << 20;
/// Beyond this those that nobody holds are dropped, or a server that goes through many models would keep all.
constexpr size_t kMostPipelinesKept = 1024;

std::vector<VkDescriptorSetLayoutBinding> bindings_of(const ShaderInterface& shader) {
  std::vector<VkDescriptorSetLayoutBinding> bindings;
  const auto add = [&](VkDescriptorType type) {
    bindings.push_back({.binding = static_cast<uint32_t>(bindings.size()),
                        .descriptorType = type,
                        .descriptorCount = 1,
                        .stageFlags = VK_SHADER_STAGE_COMPUTE_BIT});
  };
  while (bindings.size() < shader.storage_buffers) add(VK_DESCRIPTOR_TYPE_STORAGE_BUFFER);
  if (shader.parameter_bytes > 0) add(VK_DESCRIPTOR_TYPE_UNIFORM_BUFFER);
  return bindings;
}

Unique<VkDescriptorSetLayout> create_set_layout(const Context& context, const ShaderInterface& shader) {
  const std::vector<VkDescriptorSetLayoutBinding> bindings = bindings_of(shader);
  VkDescriptorSetLayoutCreateInfo info{.sType = VK_STRUCTURE_TYPE_DESCRIPTOR_SET_LAYOUT_CREATE_INFO,
                                       .bindingCount = static_cast<uint32_t>(bindings.size()),
                                       .pBindings = bindings.data()};
  if (context.capabilities().features.push_descriptors) {
    info.flags = VK_DESCRIPTOR_SET_LAYOUT_CREATE_PUSH_DESCRIPTOR_BIT_KHR;
  }
  const DeviceApi& api = context.api();
  return {api.device, api.CreateDescriptorSetLayout, api.DestroyDescriptorSetLayout, info,
          "create a descriptor-set layout"};
}

Unique<VkPipelineLayout> create_layout(const DeviceApi& api, VkDescriptorSetLayout set_layout,
                                       uint32_t push_bytes) {
  const VkPushConstantRange push{.stageFlags = VK_SHADER_STAGE_COMPUTE_BIT, .size = push_bytes};
  const VkPipelineLayoutCreateInfo info{.sType = VK_STRUCTURE_TYPE_PIPELINE_LAYOUT_CREATE_INFO,
                                        .setLayoutCount = 1,
                                        .pSetLayouts = &set_layout,
                                        .pushConstantRangeCount = push_bytes > 0 ? 1U : 0U,
                                        .pPushConstantRanges = &push};
  return {api.device, api.CreatePipelineLayout, api.DestroyPipelineLayout, info, "create a pipeline layout"};
}

Unique<VkDescriptorUpdateTemplate> create_update(const Context& context, const ShaderInterface& shader,
                                                 const PipelineLayout& layout) {
  std::vector<VkDescriptorUpdateTemplateEntry> entries;
  for (const VkDescriptorSetLayoutBinding& binding : bindings_of(shader)) {
    entries.push_back({.dstBinding = binding.binding,
                       .descriptorCount = 1,
                       .descriptorType = binding.descriptorType,
                       .offset = binding.binding * sizeof(VkDescriptorBufferInfo),
                       .stride = sizeof(VkDescriptorBufferInfo)});
  }
  if (entries.empty()) return {};
  const VkDescriptorUpdateTemplateCreateInfo info{
      .sType = VK_STRUCTURE_TYPE_DESCRIPTOR_UPDATE_TEMPLATE_CREATE_INFO,
      .descriptorUpdateEntryCount = static_cast<uint32_t>(entries.size()),
      .pDescriptorUpdateEntries = entries.data(),
      .templateType = context.capabilities().features.push_descriptors
                          ? VK_DESCRIPTOR_UPDATE_TEMPLATE_TYPE_PUSH_DESCRIPTORS_KHR
                          : VK_DESCRIPTOR_UPDATE_TEMPLATE_TYPE_DESCRIPTOR_SET,
      .descriptorSetLayout = layout.set_layout->get(),
      .pipelineBindPoint = VK_PIPELINE_BIND_POINT_COMPUTE,
      .pipelineLayout = layout.handle.get()};
  const DeviceApi& api = context.api();
  return {api.device, api.CreateDescriptorUpdateTemplate, api.DestroyDescriptorUpdateTemplate, info,
          "create a descriptor update template"};
}

struct Subgroups {
  /// 0 for the driver's choice.
  uint32_t size = 0;
  bool are_full = false;
};

Subgroups checked_subgroups(const PhysicalDevice& device, const ShaderInterface& shader,
                            const PipelineSource& source) {
  const Capabilities& capabilities = device.capabilities;
  const bool full = source.full_subgroups || shader.features.cooperative_matrix;
  if (source.subgroup_size == 0 && !full) return {};

  const auto refuse = [&](std::string_view reason) {
    fail<UnsupportedError>("the shader {} cannot have the subgroups it asks for on {}: {}",
                           quote(source.name), quote(capabilities.name), reason);
  };
  const Features& features = capabilities.features;
  if (!features.subgroup_size_control && !features.full_subgroups)
    refuse("the feature subgroup_size_control is off");
  if (full && !features.full_subgroups) refuse("the feature full_subgroups is off");
  // A quirk may have taken the driver's default size out of the range.
  const uint32_t default_size =
      std::clamp(capabilities.subgroup_size, capabilities.min_subgroup_size, capabilities.max_subgroup_size);
  const uint32_t size = source.subgroup_size != 0 ? source.subgroup_size : default_size;
  const auto [x, y, z] = shader.group_size;
  if (!std::has_single_bit(size) || size < capabilities.min_subgroup_size ||
      size > capabilities.max_subgroup_size) {
    refuse(text("the size must be a power of two from {} to {}, not {}", capabilities.min_subgroup_size,
                capabilities.max_subgroup_size, size));
  }
  if (full && x % size != 0) refuse(text("a group width of {} is not a multiple of {}", x, size));
  // Without size control only a device whose subgroups are always full gets here, and it takes no flag.
  if (!features.subgroup_size_control) return {};
  const bool has_choice = capabilities.min_subgroup_size != capabilities.max_subgroup_size;
  const bool must_pin = size != capabilities.subgroup_size || (has_choice && source.subgroup_size != 0);
  if (must_pin && x * y * z > uint64_t{size} * device.max_pinned_subgroups) {
    refuse(text("a group may have at most {} of them", device.max_pinned_subgroups));
  }
  return {.size = must_pin ? size : 0, .are_full = full};
}

bool drops_bounds_checks(const Context& context, Accesses accesses) {
  return accesses == Accesses::in_bounds && !context.driver().is_adopted() &&
         can_drop_bounds_checks(context.physical_device());
}

Unique<VkPipeline> compile_pipeline(const Context& context, const Shader& shader, VkPipelineLayout layout,
                                    VkPipelineCache cache, const PipelineSource& source, Accesses accesses) {
  const DeviceApi& api = context.api();
  const Subgroups subgroups = checked_subgroups(context.physical_device(), shader.needs, source);
  const VkShaderModuleCreateInfo code{.sType = VK_STRUCTURE_TYPE_SHADER_MODULE_CREATE_INFO,
                                      .codeSize = shader.spirv.size() * sizeof(uint32_t),
                                      .pCode = shader.spirv.data()};
  const Unique<VkShaderModule> module(api.device, api.CreateShaderModule, api.DestroyShaderModule, code,
                                      "create a shader module");
  const VkPipelineShaderStageRequiredSubgroupSizeCreateInfo pinned{
      .sType = VK_STRUCTURE_TYPE_PIPELINE_SHADER_STAGE_REQUIRED_SUBGROUP_SIZE_CREATE_INFO,
      .requiredSubgroupSize = subgroups.size};
  constexpr VkFlags kFull = VK_PIPELINE_SHADER_STAGE_CREATE_REQUIRE_FULL_SUBGROUPS_BIT;
  constexpr VkFlags kSliceable = VK_PIPELINE_CREATE_DISPATCH_BASE_BIT;
  // Some drivers hash this flag into their cache keys, so it is set on cache hits too. Unlike the flag that
  // captures internal representations, it does not make them skip their caches.
  constexpr VkFlags kCaptureStatistics = VK_PIPELINE_CREATE_CAPTURE_STATISTICS_BIT_KHR;
  const bool has_statistics = context.capabilities().features.pipeline_statistics;
  const VkPipelineRobustnessCreateInfoEXT unchecked{
      .sType = VK_STRUCTURE_TYPE_PIPELINE_ROBUSTNESS_CREATE_INFO_EXT,
      .storageBuffers = VK_PIPELINE_ROBUSTNESS_BUFFER_BEHAVIOR_DISABLED_EXT,
      .uniformBuffers = VK_PIPELINE_ROBUSTNESS_BUFFER_BEHAVIOR_DISABLED_EXT,
      .vertexInputs = VK_PIPELINE_ROBUSTNESS_BUFFER_BEHAVIOR_DISABLED_EXT,
      .images = VK_PIPELINE_ROBUSTNESS_IMAGE_BEHAVIOR_DISABLED_EXT};
  const VkComputePipelineCreateInfo info{
      .sType = VK_STRUCTURE_TYPE_COMPUTE_PIPELINE_CREATE_INFO,
      .pNext = drops_bounds_checks(context, accesses) ? &unchecked : nullptr,
      .flags = (source.sliceable ? kSliceable : 0) | (has_statistics ? kCaptureStatistics : 0),
      .stage = {.sType = VK_STRUCTURE_TYPE_PIPELINE_SHADER_STAGE_CREATE_INFO,
                .pNext = subgroups.size != 0 ? &pinned : nullptr,
                .flags = subgroups.are_full ? kFull : 0,
                .stage = VK_SHADER_STAGE_COMPUTE_BIT,
                .module = module.get(),
                .pName = "main"},
      .layout = layout};
  VkPipeline handle = nullptr;
  const VkResult result = api.CreateComputePipelines(api.device, cache, 1, &info, nullptr, &handle);
  // Some drivers report success and return nothing.
  if (result < 0 || handle == nullptr) {
    throw_device_error(result, text("build the pipeline {}", quote(source.name)).c_str());
  }
  return {api.device, handle, api.DestroyPipeline};
}

/// All that the driver's code depends on.
std::string pipeline_key(const Context& context, const Shader& shader, const PipelineSource& source,
                         Accesses accesses) {
  const PhysicalDevice& device = context.physical_device();
  const Subgroups subgroups = checked_subgroups(device, shader.needs, source);
  return text("Pumice {} {} subgroups {} {} sliceable {} unchecked {}\n{}", PUMICE_VERSION,
              device.cache_identity, subgroups.size, subgroups.are_full, source.sliceable,
              drops_bounds_checks(context, accesses), as_characters(std::as_bytes(std::span(shader.spirv))));
}

Unique<VkPipelineCache> create_cache(const DeviceApi& api, std::string_view contents) {
  const VkPipelineCacheCreateInfo info{.sType = VK_STRUCTURE_TYPE_PIPELINE_CACHE_CREATE_INFO,
                                       .initialDataSize = contents.size(),
                                       .pInitialData = contents.data()};
  return {api.device, api.CreatePipelineCache, api.DestroyPipelineCache, info, "create a pipeline cache"};
}

/// Empty if the driver does not hand it over, which only costs the next process some time.
std::string cache_contents(const DeviceApi& api, VkPipelineCache cache) {
  size_t size = 0;
  if (api.GetPipelineCacheData(api.device, cache, &size, nullptr) != VK_SUCCESS) return {};
  std::string bytes(size, '\0');
  if (api.GetPipelineCacheData(api.device, cache, &size, bytes.data()) != VK_SUCCESS) return {};
  bytes.resize(size);
  return bytes;
}

}  // namespace

Pipelines::Pipelines(const Context& context)
    : context_(context), disk_(context.driver().configuration().cache_folder, kDiskCacheBytes) {}

std::vector<std::shared_ptr<const PipelineState>> Pipelines::get(
    std::span<const PipelineSource> sources, Accesses accesses, std::span<const std::string_view> driver_code,
    const std::function<void()>& on_built, const OnPipelineFailure& on_failure) {
  std::vector<std::shared_ptr<const PipelineState>> built(sources.size());
  parallel_for(sources.size(), [&](size_t index) {
    const PipelineSource& source = sources[index];
    try {
      built[index] = pipelines_.get(
          {{source.glsl, source.spirv},
           source.subgroup_size,
           source.full_subgroups,
           source.sliceable,
           accesses},
          [&] { return build(source, accesses, driver_code.empty() ? "" : driver_code[index]); });
    } catch (const DeviceError& error) {
      if (!on_failure) throw;
      on_failure(index, error);
    }
    if (on_built) on_built();
  });
  if (pipelines_.size() > kMostPipelinesKept) trim();
  disk_.prune();
  context_.driver().validation().throw_if_reported();
  return built;
}

// It begins with the digest of its key, since some drivers crash on the cache of another.
std::string Pipelines::driver_code_of(const PipelineSource& source) {
  const auto shader = shader_for(source);
  const Unique<VkPipelineCache> cache = create_cache(context_.api(), {});
  compile_pipeline(context_, *shader, layout_for(shader->needs)->handle.get(), cache.get(), source,
                   Accesses::in_bounds);
  return to_string(digest_of(pipeline_key(context_, *shader, source, Accesses::in_bounds))) +
         cache_contents(context_.api(), cache.get());
}

std::shared_ptr<const Shader> Pipelines::shader_for(const PipelineSource& source) {
  return shaders_.get({source.glsl, source.spirv}, [&] { return make_shader(source); });
}

PipelineState Pipelines::build(const PipelineSource& source, Accesses accesses,
                               std::string_view driver_code) {
  const auto shader = shader_for(source);
  PipelineState pipeline;
  pipeline.context = &context_;
  pipeline.name = source.name;
  pipeline.shader = shader->needs;
  pipeline.is_sliceable = source.sliceable;
  pipeline.layout = layout_for(shader->needs);
  pipeline.handle = create_pipeline(*shader, source, accesses, pipeline.layout->handle.get(), driver_code);
  if (context_.capabilities().features.pipeline_statistics)
    pipeline.statistics =
        read_statistics(context_.api(), context_.physical_device().driver, pipeline.handle.get());
  return pipeline;
}

Shader Pipelines::make_shader(const PipelineSource& source) {
  if (source.glsl.empty() == source.spirv.empty()) {
    fail<ArgumentError>("the shader {} needs either GLSL or SPIR-V, and not both", quote(source.name));
  }
  Shader shader{.spirv = source.glsl.empty() ? source.spirv : load_or_compile(source)};
  shader.needs = reflect(shader.spirv, source.name);
  check_fits(shader.needs, context_.capabilities(), source.name);
  return shader;
}

std::vector<uint32_t> Pipelines::load_or_compile(const PipelineSource& source) {
  const Version version = context_.capabilities().spirv;
  const std::string key = text("{} SPIR-V {}\n{}", glsl_compiler_identity(), version, source.glsl);
  if (const auto stored = disk_.load(key)) {
    std::vector<uint32_t> words(stored->size() / sizeof(uint32_t));
    std::memcpy(words.data(), stored->data(), words.size() * sizeof(uint32_t));
    ++shaders_loaded_;
    return words;
  }
  std::vector<uint32_t> words = compile_glsl(source.glsl, version, source.name);
  disk_.store(key, as_characters(std::as_bytes(std::span(words))));
  if (shaders_compiled_++ == 0) disk_.store(glsl_compiler_identity(), {});  // For is_cache_warm.
  return words;
}

std::shared_ptr<const PipelineLayout> Pipelines::layout_for(const ShaderInterface& shader) {
  const bool has_parameters = shader.parameter_bytes > 0;
  return layouts_.get({shader.storage_buffers, has_parameters, shader.push_bytes}, [&] {
    const auto set_layout = set_layouts_.get({shader.storage_buffers, has_parameters},
                                             [&] { return create_set_layout(context_, shader); });
    PipelineLayout layout{.set_layout = set_layout,
                          .handle = create_layout(context_.api(), set_layout->get(), shader.push_bytes)};
    layout.update = create_update(context_, shader, layout);
    return layout;
  });
}

// Each pipeline has a VkPipelineCache and a file to itself. So a process reads only what it uses, threads
// and processes never have to merge caches, and the bound on the folder evicts single pipelines.
Unique<VkPipeline> Pipelines::create_pipeline(const Shader& shader, const PipelineSource& source,
                                              Accesses accesses, VkPipelineLayout layout,
                                              std::string_view driver_code) {
  const DeviceApi& api = context_.api();
  const std::string key = pipeline_key(context_, shader, source, accesses);
  const std::string tag = to_string(digest_of(key));
  const std::string stored = driver_code.starts_with(tag) ? std::string(driver_code.substr(tag.size()))
                                                          : disk_.load(key).value_or("");
  const Unique<VkPipelineCache> cache = create_cache(api, stored);
  Unique<VkPipeline> pipeline = compile_pipeline(context_, shader, layout, cache.get(), source, accesses);
  if (!stored.empty()) {
    ++pipelines_loaded_;
  } else if (const std::string contents = cache_contents(api, cache.get()); !contents.empty()) {
    disk_.store(key, contents);
  }
  return pipeline;
}

void Pipelines::trim() {
  pipelines_.trim();
  layouts_.trim();
  set_layouts_.trim();
  shaders_.trim();
}

void Pipelines::add_stats(std::map<std::string, int64_t>& stats) const {
  stats.insert({{"shaders_compiled", shaders_compiled_},
                {"shaders_loaded", shaders_loaded_},
                {"shader_hits", shaders_.hits()},
                {"set_layouts_created", set_layouts_.creations()},
                {"set_layout_hits", set_layouts_.hits()},
                {"pipeline_layouts_created", layouts_.creations()},
                {"pipeline_layout_hits", layouts_.hits()},
                {"pipelines_created", pipelines_.creations()},
                {"pipelines_loaded", pipelines_loaded_},
                {"pipeline_hits", pipelines_.hits()}});
}

bool is_cache_warm(const std::string& cache_folder) {
  return DiskCache(cache_folder, kDiskCacheBytes).load(glsl_compiler_identity()).has_value();
}

}  // namespace detail

VkPipeline_T* Pipeline::handle() const { return state_ ? state_->handle.get() : nullptr; }

}  // namespace pumice::vk
