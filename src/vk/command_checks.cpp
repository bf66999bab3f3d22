#include "vk/command_checks.hpp"

#include "support/fail.hpp"
#include "vk/bridge.hpp"
#include "vk/buffer.hpp"
#include "vk/context.hpp"
#include "vk/pipelines.hpp"

namespace pumice::vk::detail {
namespace {

/// Out of line, with its arguments by value, so that the checks that pass keep theirs in registers.
template <class ErrorType, class... Args>
[[noreturn, gnu::cold, gnu::noinline]] void refuse(const Dispatch& dispatch, FormatString<Args...> reason,
                                                   Args... arguments) {
  const std::string_view name =
      dispatch.label.empty() ? Bridge::state(dispatch.pipeline)->name : dispatch.label;
  fail<ErrorType>("cannot dispatch {}: {}", quote(name), text(reason, arguments...));
}

inline void check_range(const Dispatch& dispatch, size_t binding, const BufferRange& range,
                        uint64_t max_bytes, uint64_t alignment) {
  if (range.size() > max_bytes) {
    refuse<UnsupportedError>(dispatch, "binding {} covers {} bytes, but the device allows {}", binding,
                             range.size(), max_bytes);
  }
  if ((range.offset() & (alignment - 1)) != 0) {
    refuse<UnsupportedError>(dispatch, "binding {} starts at {}, but the device needs a multiple of {}",
                             binding, range.offset(), alignment);
  }
}

void check_buffers(const Context& context, const Dispatch& dispatch, const ShaderInterface& shader) {
  const Limits& limits = context.capabilities().limits;
  if (dispatch.buffers.size() != shader.storage_buffers) {
    refuse<ArgumentError>(dispatch, "the shader has {} storage buffers, but {} were given",
                          shader.storage_buffers, dispatch.buffers.size());
  }
  for (size_t index = 0; index < dispatch.buffers.size(); ++index) {
    const Binding& binding = dispatch.buffers[index];
    if (shader.writes(index) && !binding.written) {
      refuse<ArgumentError>(dispatch, "the shader writes binding {}, which is marked as read", index);
    }
    if (binding.range.size() == 0) continue;
    checked_buffer(context, binding.range);
    check_range(dispatch, index, binding.range, limits.binding_bytes, limits.binding_alignment);
  }
}

void check_parameters(const Context& context, const Dispatch& dispatch, const ShaderInterface& shader) {
  const uint64_t given = dispatch.parameters.size();
  if (given < shader.parameter_bytes || (given > 0 && shader.parameter_bytes == 0)) {
    refuse<ArgumentError>(dispatch, "the shader takes {} bytes of parameters, but {} were given",
                          shader.parameter_bytes, given);
  }
  if (given == 0) return;
  const Limits& limits = context.capabilities().limits;
  checked_buffer(context, dispatch.parameters);
  check_range(dispatch, shader.storage_buffers, dispatch.parameters, limits.parameter_bytes,
              limits.parameter_alignment);
}

}  // namespace

const PipelineState& check_dispatch(const Context& context, const Dispatch& dispatch) {
  const PipelineState* pipeline = Bridge::state(dispatch.pipeline);
  if (pipeline == nullptr) fail<ArgumentError>("the Pipeline is empty; get one from Device::pipeline");
  if (pipeline->context != &context)
    refuse<ArgumentError>(dispatch, "the pipeline belongs to another device");

  const ShaderInterface& shader = pipeline->shader;
  check_buffers(context, dispatch, shader);
  check_parameters(context, dispatch, shader);
  if (dispatch.push.size() < shader.push_bytes) {
    refuse<ArgumentError>(dispatch, "the shader takes {} bytes of push constants, but {} were given",
                          shader.push_bytes, dispatch.push.size());
  }
  const std::array<uint32_t, 3>& most = context.capabilities().limits.group_count;
  if (dispatch.groups[0] > most[0] || dispatch.groups[1] > most[1] || dispatch.groups[2] > most[2]) {
    refuse<UnsupportedError>(dispatch, "it has {} groups, but the device allows {}", dispatch.groups, most);
  }
  return *pipeline;
}

void check_copy(const Context& context, const BufferRange& from, const BufferRange& to) {
  if (from.size() != to.size()) {
    fail<ArgumentError>("cannot copy {} bytes into a range of {}", from.size(), to.size());
  }
  if (to.size() == 0) return;
  const BufferState& source = checked_buffer(context, from);
  const BufferState& target = checked_buffer(context, to);
  const bool share_memory =
      source.handle == target.handle || (source.memory && source.memory == target.memory);
  const uint64_t read_at = source.offset + from.offset();
  const uint64_t written_at = target.offset + to.offset();
  if (share_memory && std::max(read_at, written_at) - std::min(read_at, written_at) < to.size()) {
    fail<ArgumentError>("cannot copy between ranges that overlap");
  }
}

void check_fill(const Context& context, const BufferRange& range) {
  if (range.size() == 0) return;
  checked_buffer(context, range);
  if (range.offset() % 4 != 0 || range.size() % 4 != 0) {
    fail<ArgumentError>("cannot fill {} bytes at offset {}: both must be multiples of 4", range.size(),
                        range.offset());
  }
}

}  // namespace pumice::vk::detail
