// Measures the Vulkan runtime's own costs beside raw Vulkan, and what splitting work gains.
// Usage: vk_bench [--quick]. PUMICE_DEVICE chooses the device. Every result is checked before it is printed.
#include <pumice/vk.hpp>

#include <algorithm>
#include <chrono>
#include <cstdio>
#include <numeric>

#include "support/fail.hpp"
#include "vk/bridge.hpp"
#include "vk/context.hpp"
#include "vk/glsl.hpp"
#include "vk/pipelines.hpp"

namespace {

namespace vk = pumice::vk;
using pumice::text;
using vk::detail::check;
using vk::detail::Unique;

constexpr uint32_t kDispatches = 300;
constexpr uint32_t kGroupSize = 128;
constexpr uint64_t kMiB = 1 << 20;

constexpr const char* kAdd = R"(#version 450
layout(local_size_x = 128) in;
layout(binding = 0) readonly buffer X { uint x[]; };
layout(binding = 1) readonly buffer W { uint w[]; };
layout(binding = 2) writeonly buffer Y { uint y[]; };
layout(push_constant) uniform Push { uint factor; };
void main() {
  uint i = gl_GlobalInvocationID.x;
  y[i] = x[i] + factor * w[i];
})";

struct Scale {
  int repeats;
  uint64_t upload_bytes;
  uint32_t large_groups;
};

template <class Action>
double microseconds_of(const Action& action) {
  const auto start = std::chrono::steady_clock::now();
  action();
  return std::chrono::duration<double, std::micro>(std::chrono::steady_clock::now() - start).count();
}

/// The median of each measurement. They take turns, so that a busy host slows all of them alike.
std::vector<double> medians(int repeats, const std::vector<std::function<double()>>& measurements) {
  std::vector<std::vector<double>> samples(measurements.size());
  for (int round = -1; round < repeats; ++round) {
    for (size_t index = 0; index < measurements.size(); ++index) {
      const double sample = measurements[index]();
      if (round >= 0) samples[index].push_back(sample);
    }
  }
  std::vector<double> results;
  for (std::vector<double>& series : samples) {
    std::ranges::sort(series);
    results.push_back(series[series.size() / 2]);
  }
  return results;
}

void print(const std::string& line) {
  std::puts(line.c_str());
  std::fflush(stdout);
}

/// Dispatches that each add to what the one before wrote. If they vary, each has another pipeline and
/// other push constants than the one before; a pair of them still adds 2.
struct Chain {
  Chain(const vk::Device& device, uint32_t groups, bool varies = false)
      : device(device),
        groups(groups),
        varies(varies),
        pipelines{device.pipeline({.glsl = kAdd}),
                  device.pipeline({.glsl = varies ? text("{}{}", kAdd, " // Another.") : kAdd})},
        factors{varies ? 0U : 1U, varies ? 2U : 1U},
        ones(device, bytes()),
        sums{vk::Buffer(device, bytes()), vk::Buffer(device, bytes())} {
    vk::Recording start(device);
    start.fill(ones.range(), 1);
    start.fill(sums[0].range(), 0);
    start.submit().wait();
  }

  [[nodiscard]] uint64_t bytes() const { return sizeof(uint32_t) * kGroupSize * groups; }

  void record(vk::Recording& recording) const {
    for (uint32_t index = 0; index < kDispatches; ++index) {
      const uint32_t turn = index % 2;
      recording.dispatch({.pipeline = pipelines[turn],
                          .buffers = {vk::read(sums[turn].range()), vk::read(ones.range()),
                                      vk::write(sums[1 - turn].range())},
                          .push = std::as_bytes(std::span(&factors[turn], 1)),
                          .groups = {groups, 1, 1},
                          .cost = 3.0 * static_cast<double>(bytes())});
    }
  }

  [[nodiscard]] std::array<VkDescriptorBufferInfo, 3> descriptors(uint32_t turn) const {
    return {{{sums[turn].handle(), 0, bytes()},
             {ones.handle(), 0, bytes()},
             {sums[1 - turn].handle(), 0, bytes()}}};
  }

  void run(vk::Recording& recording) {
    recording.submit().wait();
    ++runs;
  }

  void verify() const {
    std::vector<uint32_t> words(bytes() / sizeof(uint32_t));
    device.stream().download(sums[0].range(), std::as_writable_bytes(std::span(words)));
    pumice::ensure(words == std::vector(words.size(), runs * kDispatches), "every dispatch ran, in order");
  }

  vk::Device device;
  uint32_t groups;
  bool varies;
  std::array<vk::Pipeline, 2> pipelines;
  std::array<uint32_t, 2> factors;
  vk::Buffer ones;
  std::array<vk::Buffer, 2> sums;
  uint32_t runs = 0;
};

void raw_barrier(const vk::detail::DeviceApi& api, VkCommandBuffer commands) {
  constexpr VkPipelineStageFlags kStage = VK_PIPELINE_STAGE_COMPUTE_SHADER_BIT;
  const VkMemoryBarrier barrier{VK_STRUCTURE_TYPE_MEMORY_BARRIER, nullptr, VK_ACCESS_SHADER_WRITE_BIT,
                                VK_ACCESS_SHADER_READ_BIT | VK_ACCESS_SHADER_WRITE_BIT};
  api.CmdPipelineBarrier(commands, kStage, kStage, 0, 1, &barrier, 0, nullptr, 0, nullptr);
}

/// The driver's share of recording a chain: the same Vulkan calls with nothing around them, in as many
/// command buffers. It needs push descriptors.
double time_raw_recording(const Chain& chain, uint32_t command_buffers) {
  vk::detail::Context& context = vk::detail::context_of(chain.device);
  const vk::detail::DeviceApi& api = context.api();
  const vk::detail::PipelineLayout& layout = *vk::detail::Bridge::state(chain.pipelines[0])->layout;
  const std::array descriptors{chain.descriptors(0), chain.descriptors(1)};
  const auto memory = context.lend_command_memory();
  return microseconds_of([&] {
    for (uint32_t piece = 1, index = 0; piece <= command_buffers; ++piece) {
      VkCommandBuffer commands = memory->next_command_buffer();
      const VkCommandBufferBeginInfo begin{VK_STRUCTURE_TYPE_COMMAND_BUFFER_BEGIN_INFO};
      check(api.BeginCommandBuffer(commands, &begin), "record");
      for (const uint32_t first = index; index < piece * kDispatches / command_buffers; ++index) {
        const uint32_t turn = index % 2;
        raw_barrier(api, commands);
        if (chain.varies || index == first) {
          api.CmdBindPipeline(commands, VK_PIPELINE_BIND_POINT_COMPUTE, chain.pipelines[turn].handle());
          api.CmdPushConstants(commands, layout.handle.get(), VK_SHADER_STAGE_COMPUTE_BIT, 0,
                               sizeof(uint32_t), &chain.factors[turn]);
        }
        api.CmdPushDescriptorSetWithTemplateKHR(commands, layout.update.get(), layout.handle.get(), 0,
                                                descriptors[turn].data());
        api.CmdDispatch(commands, chain.groups, 1, 1);
      }
      check(api.EndCommandBuffer(commands), "record");
    }
  });
}

/// The same chain as one would write it by hand: one command buffer, two descriptor sets, a polled fence.
class RawChain {
 public:
  RawChain(const Chain& chain, uint32_t dispatches)
      : handles_(chain.device.handles()),
        api_(vk::detail::InstanceApi(handles_.loader, handles_.instance), handles_.device, {}),
        fence_(api_.device, api_.CreateFence, api_.DestroyFence,
               VkFenceCreateInfo{VK_STRUCTURE_TYPE_FENCE_CREATE_INFO}, "create a fence") {
    create_pipeline();
    create_sets(chain);
    record(chain.groups, dispatches);
  }

  void run() const {
    const VkSubmitInfo info{
        .sType = VK_STRUCTURE_TYPE_SUBMIT_INFO, .commandBufferCount = 1, .pCommandBuffers = &commands_};
    VkFence fence = fence_.get();
    check(api_.QueueSubmit(handles_.queue, 1, &info, fence), "submit");
    while (check(api_.GetFenceStatus(api_.device, fence), "wait") == VK_NOT_READY) {
    }
    check(api_.ResetFences(api_.device, 1, &fence), "reset the fence");
  }

 private:
  void create_pipeline() {
    std::array<VkDescriptorSetLayoutBinding, 3> bindings{};
    for (uint32_t index = 0; index < bindings.size(); ++index) {
      bindings[index] = {index, VK_DESCRIPTOR_TYPE_STORAGE_BUFFER, 1, VK_SHADER_STAGE_COMPUTE_BIT};
    }
    const VkDescriptorSetLayoutCreateInfo set{VK_STRUCTURE_TYPE_DESCRIPTOR_SET_LAYOUT_CREATE_INFO, nullptr, 0,
                                              bindings.size(), bindings.data()};
    set_layout_ = {api_.device, api_.CreateDescriptorSetLayout, api_.DestroyDescriptorSetLayout, set,
                   "lay out"};
    VkDescriptorSetLayout set_layout = set_layout_.get();
    const VkPushConstantRange push{VK_SHADER_STAGE_COMPUTE_BIT, 0, sizeof(uint32_t)};
    const VkPipelineLayoutCreateInfo layout{
        VK_STRUCTURE_TYPE_PIPELINE_LAYOUT_CREATE_INFO, nullptr, 0, 1, &set_layout, 1, &push};
    layout_ = {api_.device, api_.CreatePipelineLayout, api_.DestroyPipelineLayout, layout, "lay out"};

    const std::vector<uint32_t> spirv = vk::detail::compile_glsl(kAdd, {1, 3}, "add");
    const VkShaderModuleCreateInfo code{VK_STRUCTURE_TYPE_SHADER_MODULE_CREATE_INFO, nullptr, 0,
                                        spirv.size() * sizeof(uint32_t), spirv.data()};
    const Unique<VkShaderModule> shader(api_.device, api_.CreateShaderModule, api_.DestroyShaderModule, code,
                                        "create a shader");
    const VkComputePipelineCreateInfo info{
        .sType = VK_STRUCTURE_TYPE_COMPUTE_PIPELINE_CREATE_INFO,
        .stage = {VK_STRUCTURE_TYPE_PIPELINE_SHADER_STAGE_CREATE_INFO, nullptr, 0,
                  VK_SHADER_STAGE_COMPUTE_BIT, shader.get(), "main"},
        .layout = layout_.get()};
    VkPipeline pipeline = nullptr;
    check(api_.CreateComputePipelines(api_.device, nullptr, 1, &info, nullptr, &pipeline),
          "build a pipeline");
    pipeline_ = {api_.device, pipeline, api_.DestroyPipeline};
  }

  void create_sets(const Chain& chain) {
    const VkDescriptorPoolSize size{VK_DESCRIPTOR_TYPE_STORAGE_BUFFER, 6};
    const VkDescriptorPoolCreateInfo pool{
        VK_STRUCTURE_TYPE_DESCRIPTOR_POOL_CREATE_INFO, nullptr, 0, 2, 1, &size};
    descriptor_pool_ = {api_.device, api_.CreateDescriptorPool, api_.DestroyDescriptorPool, pool,
                        "create a pool"};
    const std::array layouts{set_layout_.get(), set_layout_.get()};
    const VkDescriptorSetAllocateInfo info{VK_STRUCTURE_TYPE_DESCRIPTOR_SET_ALLOCATE_INFO, nullptr,
                                           descriptor_pool_.get(), 2, layouts.data()};
    check(api_.AllocateDescriptorSets(api_.device, &info, sets_.data()), "allocate descriptor sets");
    const auto update = reinterpret_cast<PFN_vkUpdateDescriptorSets>(
        handles_.loader(handles_.instance, "vkUpdateDescriptorSets"));
    for (uint32_t from = 0; from < 2; ++from) {
      const std::array buffers = chain.descriptors(from);
      const VkWriteDescriptorSet write{.sType = VK_STRUCTURE_TYPE_WRITE_DESCRIPTOR_SET,
                                       .dstSet = sets_[from],
                                       .descriptorCount = buffers.size(),
                                       .descriptorType = VK_DESCRIPTOR_TYPE_STORAGE_BUFFER,
                                       .pBufferInfo = buffers.data()};
      update(api_.device, 1, &write, 0, nullptr);
    }
  }

  void record(uint32_t groups, uint32_t dispatches) {
    const VkCommandPoolCreateInfo pool{VK_STRUCTURE_TYPE_COMMAND_POOL_CREATE_INFO, nullptr, 0,
                                       handles_.queue_family};
    command_pool_ = {api_.device, api_.CreateCommandPool, api_.DestroyCommandPool, pool, "create a pool"};
    const VkCommandBufferAllocateInfo info{VK_STRUCTURE_TYPE_COMMAND_BUFFER_ALLOCATE_INFO, nullptr,
                                           command_pool_.get(), VK_COMMAND_BUFFER_LEVEL_PRIMARY, 1};
    check(api_.AllocateCommandBuffers(api_.device, &info, &commands_), "allocate a command buffer");
    const VkCommandBufferBeginInfo begin{VK_STRUCTURE_TYPE_COMMAND_BUFFER_BEGIN_INFO};
    check(api_.BeginCommandBuffer(commands_, &begin), "record");
    const uint32_t factor = 1;
    api_.CmdBindPipeline(commands_, VK_PIPELINE_BIND_POINT_COMPUTE, pipeline_.get());
    for (uint32_t index = 0; index < dispatches; ++index) {
      raw_barrier(api_, commands_);
      api_.CmdBindDescriptorSets(commands_, VK_PIPELINE_BIND_POINT_COMPUTE, layout_.get(), 0, 1,
                                 &sets_[index % 2], 0, nullptr);
      api_.CmdPushConstants(commands_, layout_.get(), VK_SHADER_STAGE_COMPUTE_BIT, 0, sizeof factor, &factor);
      api_.CmdDispatch(commands_, groups, 1, 1);
    }
    check(api_.EndCommandBuffer(commands_), "record");
  }

  vk::Handles handles_;
  vk::detail::DeviceApi api_;
  Unique<VkFence> fence_;
  Unique<VkDescriptorSetLayout> set_layout_;
  Unique<VkPipelineLayout> layout_;
  Unique<VkPipeline> pipeline_;
  Unique<VkDescriptorPool> descriptor_pool_;
  Unique<VkCommandPool> command_pool_;
  std::array<VkDescriptorSet, 2> sets_{};
  VkCommandBuffer commands_ = nullptr;
};

void measure_recording(const vk::Device& device, const Scale& scale, bool varies) {
  Chain chain(device, 1, varies);
  vk::Recording checked(device);
  chain.record(checked);
  chain.run(checked);
  chain.verify();

  const auto command_buffers = static_cast<uint32_t>(checked.stats().at("command_buffers"));
  const bool has_raw = device.capabilities().features.push_descriptors;
  const auto record = [&] {
    vk::Recording recording(device);
    return microseconds_of([&] { chain.record(recording); });
  };
  const auto times = medians(
      scale.repeats, {record, [&] { return has_raw ? time_raw_recording(chain, command_buffers) : 0; }});
  print(
      text("| record a dispatch with 3 buffers and a barrier, {} pipeline and push constants | {:.2f} | {} |",
           varies ? "new" : "same", times[0] / kDispatches,
           has_raw ? text("{:.2f}", times[1] / kDispatches) : ""));
}

/// Each dispatch writes a range of its own.
void measure_recording_without_barriers(const vk::Device& device, const Scale& scale) {
  const Chain chain(device, 1);
  const vk::Buffer results(device, kDispatches * chain.bytes());
  const auto record = [&](vk::Recording& recording) {
    for (uint32_t index = 0; index < kDispatches; ++index) {
      recording.dispatch({.pipeline = chain.pipelines[0],
                          .buffers = {vk::read(chain.sums[0].range()), vk::read(chain.ones.range()),
                                      vk::write(results.range(index * chain.bytes(), chain.bytes()))},
                          .push = std::as_bytes(std::span(chain.factors).first(1))});
    }
  };
  vk::Recording checked(device);
  record(checked);
  checked.submit().wait();
  std::vector<uint32_t> words(kDispatches * kGroupSize);
  device.stream().download(results.range(), std::as_writable_bytes(std::span(words)));
  pumice::ensure(words == std::vector(words.size(), 1U), "every dispatch ran");
  const auto time = [&] {
    vk::Recording recording(device);
    return microseconds_of([&] { record(recording); });
  };
  print(text("| record a dispatch with 3 buffers and no barrier | {:.2f} | |",
             medians(scale.repeats, {time})[0] / kDispatches));
}

void measure_submissions(const vk::Device& device, const Scale& scale) {
  Chain chain(device, 1);
  const RawChain raw_chain(chain, kDispatches);
  const RawChain raw_empty(chain, 0);
  vk::Recording empty(device);
  vk::Recording replayed(device);
  chain.record(replayed);

  const auto run_raw_chain = [&] {
    ++chain.runs;
    return microseconds_of([&] { raw_chain.run(); });
  };
  const auto idle =
      medians(10 * scale.repeats, {[&] { return microseconds_of([&] { empty.submit().wait(); }); },
                                   [&] { return microseconds_of([&] { raw_empty.run(); }); }});
  const auto replay =
      medians(scale.repeats, {[&] { return microseconds_of([&] { chain.run(replayed); }); }, run_raw_chain});
  chain.verify();

  print(text("| empty submit and wait | {:.1f} | {:.1f} |", idle[0], idle[1]));
  print(text("| replay {} dependent tiny dispatches | {:.0f} | {:.0f} |", kDispatches, replay[0], replay[1]));
}

void measure_first_runs(const vk::Device& device, const Scale& scale, uint32_t groups) {
  const std::vector<vk::Split> splits{
      vk::Split::none(), {}, {.first_commands = 4}, {.first_commands = 64}, {.max_commands = 256}};
  Chain chain(device, groups);
  std::vector<std::optional<vk::Recording>> recordings(splits.size());
  std::vector<std::function<double()>> measurements;
  for (size_t index = 0; index < splits.size(); ++index) {
    measurements.emplace_back([&, index] {
      recordings[index].reset();
      return microseconds_of([&] {
        recordings[index].emplace(device, vk::RecordingOptions{splits[index], true});
        chain.record(*recordings[index]);
        chain.run(*recordings[index]);
      });
    });
    measurements.emplace_back([&, index] { return microseconds_of([&] { chain.run(*recordings[index]); }); });
  }
  const std::vector<double> times = medians(scale.repeats, measurements);
  chain.verify();

  print(
      text("\n| {} dispatches on {} elements: first, most | command buffers | first run, us | replay, us |\n"
           "|---|---|---|---|",
           kDispatches, groups * kGroupSize));
  for (size_t index = 0; index < splits.size(); ++index) {
    const vk::Split& split = splits[index];
    print(text("| {} | {} | {:.0f} | {:.0f} |",
               index == 0 ? "no split"
                          : text("{}, {}{}", split.first_commands, split.max_commands,
                                 index == 1 ? " (default)" : ""),
               recordings[index]->stats().at("command_buffers"), times[2 * index], times[(2 * index) + 1]));
  }
}

/// In tensors from 16 KiB to 8 MiB, as a model has them.
void upload_weights(vk::Stream& stream, const vk::Buffer& weights, std::span<const std::byte> bytes) {
  for (uint64_t offset = 0, index = 0; offset < bytes.size(); ++index) {
    const uint64_t size = std::min<uint64_t>(16384 << (index % 10), bytes.size() - offset);
    stream.upload(weights.range(offset, size), bytes.subspan(offset, size));
    offset += size;
  }
  stream.flush().wait();
}

void measure_uploads(const vk::Device& device, const Scale& scale) {
  // Staging for everything at once is what one command buffer needs.
  const std::vector<vk::StreamOptions> settings{{vk::Split::none(), 1, scale.upload_bytes},
                                                {},
                                                {.staging_blocks = 1},
                                                {.staging_blocks = 4},
                                                {.staging_block_bytes = kMiB},
                                                {.staging_block_bytes = 16 * kMiB}};
  std::vector<uint32_t> words(scale.upload_bytes / sizeof(uint32_t));
  std::iota(words.begin(), words.end(), 0);
  const vk::Buffer weights(device, scale.upload_bytes);
  vk::Stream& stream = device.stream();
  const auto upload = [&] {
    return microseconds_of([&] { upload_weights(stream, weights, std::as_bytes(std::span(words))); }) / 1000;
  };
  std::vector<std::function<double()>> measurements;
  for (const vk::StreamOptions& setting : settings) {
    measurements.emplace_back([&] {
      stream.configure(setting);
      return upload();
    });
    measurements.emplace_back(upload);
  }
  const std::vector<double> times = medians(1 + (scale.repeats / 30), measurements);
  stream.configure({});
  std::vector<uint32_t> uploaded(words.size());
  stream.download(weights.range(), std::as_writable_bytes(std::span(uploaded)));
  pumice::ensure(uploaded == words, "the upload arrived");

  print(text("\n| upload {} MiB: staging | with new staging, ms | with staging in place, ms |\n|---|---|---|",
             scale.upload_bytes / kMiB));
  for (size_t index = 0; index < settings.size(); ++index) {
    const vk::StreamOptions& setting = settings[index];
    const char* note = index == 0 ? ", one command buffer" : index == 1 ? " (default)" : "";
    print(text("| {} x {} MiB{} | {:.1f} | {:.1f} |", setting.staging_blocks,
               setting.staging_block_bytes / kMiB, note, times[2 * index], times[(2 * index) + 1]));
  }
}

}  // namespace

int main(int count, char** arguments) try {
  const bool is_quick = count == 2 && std::string_view(arguments[1]) == "--quick";
  if (count > 1 && !is_quick) pumice::fail<pumice::ArgumentError>("usage: vk_bench [--quick]");
  const Scale scale = is_quick ? Scale{3, 32 * kMiB, 16} : Scale{200, 256 * kMiB, 16384};

  // With unified memory there would be no staging to measure.
  const vk::Device device = vk::Instance({.disabled_features = {"unified_memory"}}).device();
  print(text("{}, {}; medians", device.capabilities().name, device.capabilities().driver));
  print("\n| | Pumice, us | raw Vulkan, us |\n|---|---|---|");
  measure_recording_without_barriers(device, scale);
  measure_recording(device, scale, false);
  measure_recording(device, scale, true);
  measure_submissions(device, scale);
  measure_first_runs(device, scale, 1);
  measure_first_runs(device, scale, scale.large_groups);
  measure_uploads(device, scale);
  return 0;
} catch (const std::exception& error) {
  std::fprintf(stderr, "vk_bench: %s\n", error.what());
  return 1;
}
