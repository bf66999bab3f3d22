#include "vk/command_buffer.hpp"

#include <cstring>

#include "support/fail.hpp"
#include "vk/bridge.hpp"
#include "vk/buffer.hpp"
#include "vk/context.hpp"
#include "vk/hazard_checker.hpp"
#include "vk/pipelines.hpp"

namespace pumice::vk::detail {
namespace {

VkBuffer handle_of(const BufferRange& range) { return Bridge::buffer(range)->handle; }

HazardChecker::Access access(const BufferRange& range, VkPipelineStageFlags stage, VkAccessFlags kind) {
  const BufferState& buffer = *Bridge::buffer(range);
  if (buffer.is_adopted()) return {buffer.handle, range.offset(), range.size(), stage, kind, true};
  const Allocation& memory = *buffer.memory;
  return {.block = memory.block(),
          .offset = memory.block_offset() + buffer.offset + range.offset(),
          .size = range.size(),
          .stage = stage,
          .kind = kind,
          .is_host_visible = memory.host_address() != nullptr};
}

/// By what the shader's code does, not by what the caller declared.
std::vector<HazardChecker::Access> shader_accesses(const ShaderInterface& shader,
                                                   std::span<const Use> bindings) {
  std::vector<HazardChecker::Access> accesses;
  for (size_t index = 0; index < bindings.size(); ++index) {
    const auto add = [&](VkAccessFlags kind) {
      accesses.push_back(access(bindings[index].range, VK_PIPELINE_STAGE_COMPUTE_SHADER_BIT, kind));
    };
    if (shader.writes(index)) add(VK_ACCESS_SHADER_WRITE_BIT);
    add(index < shader.storage_buffers ? VK_ACCESS_SHADER_READ_BIT : VK_ACCESS_UNIFORM_READ_BIT);
  }
  return accesses;
}

}  // namespace

CommandBuffer::CommandBuffer(const Context& context, CommandMemory& memory, HazardChecker* checker)
    : context_(context),
      api_(context.api()),
      memory_(memory),
      checker_(checker),
      handle_(memory.next_command_buffer()) {}

void CommandBuffer::begin() {
  ensure(state_ == State::initial, "a command buffer begins once");
  const VkCommandBufferBeginInfo info{VK_STRUCTURE_TYPE_COMMAND_BUFFER_BEGIN_INFO};
  check(api_.BeginCommandBuffer(handle_, &info), "begin a command buffer");
  state_ = State::recording;
}

void CommandBuffer::end() {
  check(api_.EndCommandBuffer(recording()), "record commands");
  state_ = State::executable;
}

VkCommandBuffer CommandBuffer::recording() const {
  ensure(state_ == State::recording, "commands go between a command buffer's begin and end");
  return handle_;
}

VkCommandBuffer CommandBuffer::executable() const {
  ensure(state_ == State::executable, "a command buffer has ended before it is submitted");
  return handle_;
}

void CommandBuffer::barrier(const Barrier& barrier) {
  if (barrier.is_empty()) return;
  const VkMemoryBarrier memory{.sType = VK_STRUCTURE_TYPE_MEMORY_BARRIER,
                               .srcAccessMask = barrier.source_access,
                               .dstAccessMask = barrier.destination_access};
  api_.CmdPipelineBarrier(recording(), barrier.source_stages, barrier.destination_stages, 0, 1, &memory, 0,
                          nullptr, 0, nullptr);
  if (checker_ != nullptr) checker_->on_barrier(barrier);
}

void CommandBuffer::dispatch(const Dispatch& dispatch, std::span<const Use> bindings, uint32_t first_row,
                             uint32_t rows) {
  VkCommandBuffer commands = recording();
  const PipelineState& pipeline = *Bridge::state(dispatch.pipeline);
  const std::string_view label = dispatch.label.empty() ? pipeline.name : dispatch.label;
  const bool is_labelled = context_.driver().has_debug_labels() && !label.empty();
  if (is_labelled) begin_label(std::string(label));

  if (std::exchange(bound_, pipeline.handle.get()) != pipeline.handle.get()) {
    api_.CmdBindPipeline(commands, VK_PIPELINE_BIND_POINT_COMPUTE, bound_);
  }
  if (!bindings.empty()) bind_buffers(pipeline, bindings);
  if (pipeline.shader.push_bytes > 0)
    push_constants(pipeline, dispatch.push.first(pipeline.shader.push_bytes));
  if (first_row == 0) {
    api_.CmdDispatch(commands, dispatch.groups[0], rows, dispatch.groups[2]);
  } else {
    api_.CmdDispatchBase(commands, 0, first_row, 0, dispatch.groups[0], rows, dispatch.groups[2]);
  }

  if (is_labelled) context_.driver().api().CmdEndDebugUtilsLabelEXT(commands);
  if (checker_ != nullptr)
    checker_->on_command(std::string(label), shader_accesses(pipeline.shader, bindings));
}

void CommandBuffer::begin_label(const std::string& label) {
  const VkDebugUtilsLabelEXT info{.sType = VK_STRUCTURE_TYPE_DEBUG_UTILS_LABEL_EXT,
                                  .pLabelName = label.c_str()};
  context_.driver().api().CmdBeginDebugUtilsLabelEXT(handle_, &info);
}

void CommandBuffer::bind_buffers(const PipelineState& pipeline, std::span<const Use> bindings) {
  std::array<VkDescriptorBufferInfo, kMaxStorageBuffers + 1> ranges;
  for (size_t index = 0; index < bindings.size(); ++index) {
    const BufferRange& range = bindings[index].range;
    ranges[index] = {.buffer = handle_of(range), .offset = range.offset(), .range = range.size()};
  }

  const PipelineLayout& layout = *pipeline.layout;
  if (context_.capabilities().features.push_descriptors) {
    api_.CmdPushDescriptorSetWithTemplateKHR(handle_, layout.update.get(), layout.handle.get(), 0,
                                             ranges.data());
    return;
  }
  VkDescriptorSet set =
      memory_.next_descriptor_set(layout.set_layout->get(), pipeline.shader.storage_buffers);
  api_.UpdateDescriptorSetWithTemplate(api_.device, set, layout.update.get(), ranges.data());
  api_.CmdBindDescriptorSets(handle_, VK_PIPELINE_BIND_POINT_COMPUTE, layout.handle.get(), 0, 1, &set, 0,
                             nullptr);
}

void CommandBuffer::push_constants(const PipelineState& pipeline, std::span<const std::byte> bytes) {
  // A layout fixes the number of bytes.
  if (std::exchange(pushed_layout_, pipeline.layout.get()) == pipeline.layout.get() &&
      std::memcmp(pushed_.data(), bytes.data(), bytes.size()) == 0) {
    return;
  }
  pushed_.assign(bytes.begin(), bytes.end());
  api_.CmdPushConstants(handle_, pipeline.layout->handle.get(), VK_SHADER_STAGE_COMPUTE_BIT, 0, bytes.size(),
                        bytes.data());
}

void CommandBuffer::copy(const BufferRange& from, const BufferRange& to) {
  const VkBufferCopy region{.srcOffset = from.offset(), .dstOffset = to.offset(), .size = to.size()};
  api_.CmdCopyBuffer(recording(), handle_of(from), handle_of(to), 1, &region);
  if (checker_ == nullptr) return;
  checker_->on_command("copy", {access(from, VK_PIPELINE_STAGE_TRANSFER_BIT, VK_ACCESS_TRANSFER_READ_BIT),
                                access(to, VK_PIPELINE_STAGE_TRANSFER_BIT, VK_ACCESS_TRANSFER_WRITE_BIT)});
}

void CommandBuffer::fill(const BufferRange& range, uint32_t word) {
  api_.CmdFillBuffer(recording(), handle_of(range), range.offset(), range.size(), word);
  if (checker_ == nullptr) return;
  checker_->on_command("fill", {access(range, VK_PIPELINE_STAGE_TRANSFER_BIT, VK_ACCESS_TRANSFER_WRITE_BIT)});
}

void CommandBuffer::timestamp(uint32_t index) {
  VkQueryPool pool = memory_.timestamp_pool(index / CommandMemory::kQueriesPerPool);
  const uint32_t query = index % CommandMemory::kQueriesPerPool;
  if (query == 0) api_.CmdResetQueryPool(recording(), pool, 0, CommandMemory::kQueriesPerPool);
  api_.CmdWriteTimestamp(recording(), VK_PIPELINE_STAGE_BOTTOM_OF_PIPE_BIT, pool, query);
}

}  // namespace pumice::vk::detail
