#pragma once

#include <pumice/vk.hpp>

#include "vk/barrier_tracker.hpp"

namespace pumice::vk::detail {

class CommandMemory;
class HazardChecker;
struct PipelineLayout;

/// Records exactly what it is told, with arguments that were checked before. A call in the wrong state
/// throws InternalError. The handle belongs to the CommandMemory.
class CommandBuffer {
 public:
  /// `checker` may be null.
  CommandBuffer(const Context& context, CommandMemory& memory, HazardChecker* checker);
  CommandBuffer(const CommandBuffer&) = delete;
  CommandBuffer& operator=(const CommandBuffer&) = delete;
  ~CommandBuffer() = default;

  void begin();
  void end();
  /// The handle, once it is ready to be submitted.
  [[nodiscard]] VkCommandBuffer executable() const;

  /// Does nothing for an empty one.
  void barrier(const Barrier& barrier);
  /// `bindings` has the storage buffers and then the parameters, none of them empty. It runs `rows` of the
  /// dispatch's groups along y.
  void dispatch(const Dispatch& dispatch, std::span<const Use> bindings, uint32_t first_row, uint32_t rows);
  void copy(const BufferRange& from, const BufferRange& to);
  void fill(const BufferRange& range, uint32_t word);
  /// Stamps the time at which all earlier commands are done. A recording's indices count up from 0.
  void timestamp(uint32_t index);

 private:
  enum class State : uint8_t { initial, recording, executable };

  [[nodiscard]] VkCommandBuffer recording() const;
  void bind_buffers(const PipelineState& pipeline, std::span<const Use> bindings);
  void push_constants(const PipelineState& pipeline, std::span<const std::byte> bytes);
  void begin_label(const std::string& label);

  const Context& context_;
  const DeviceApi& api_;
  CommandMemory& memory_;
  HazardChecker* checker_;
  VkCommandBuffer handle_;
  State state_ = State::initial;
  /// What the command buffer holds already, and so is not given again.
  VkPipeline bound_ = nullptr;
  const PipelineLayout* pushed_layout_ = nullptr;
  std::vector<std::byte> pushed_;
};

}  // namespace pumice::vk::detail
