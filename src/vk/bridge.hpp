// Between the public classes and the state behind them.
#pragma once

#include <pumice/vk.hpp>

namespace pumice::vk::detail {

struct Bridge {
  static BufferState* buffer(const BufferRange& range) { return range.buffer_; }
  static BufferRange range(BufferState* buffer, uint64_t offset, uint64_t size) {
    return {buffer, offset, size};
  }

  static const PipelineState* state(const Pipeline& pipeline) { return pipeline.state_.get(); }
  static const std::shared_ptr<DeviceState>& state(const Device& device) { return device.state_; }

  static Buffer wrap(std::shared_ptr<BufferState> state, uint64_t size);
  static Pipeline wrap(Context& context, std::shared_ptr<const PipelineState> state);
  /// `fence` may be null.
  static Submission wrap(Context& context, std::shared_ptr<Fence> fence);
  static Device wrap(std::shared_ptr<DeviceState> state) { return Device(std::move(state)); }
  static Stream stream(std::shared_ptr<Context> context) { return Stream(std::move(context)); }
  /// Frees the staging and parameter memory.
  static void trim(Stream& stream);
};

Context& context_of(const Device& device);

}  // namespace pumice::vk::detail
