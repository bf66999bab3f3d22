#include <cstring>

#include "support/fail.hpp"
#include "vk/bridge.hpp"
#include "vk/context.hpp"
#include "vk/recorder.hpp"
#include "vk/ring.hpp"

namespace pumice::vk {

namespace detail {
namespace {

/// A recording holds on to all that it used, so one that is never flushed must end by itself.
constexpr int64_t kMaxPendingCommands = 2048;
constexpr uint32_t kParameterBlocks = 2;
constexpr uint64_t kParameterBlockBytes = 256 << 10;

/// The bytes of a range of host-visible memory.
class HostView {
 public:
  explicit HostView(const BufferRange& range) : buffer_(*Bridge::buffer(range)), range_(range) {}

  template <class Write>
  void write(const Write& write) const {
    // Flushing covers whole atoms, so the bytes around the range must be current.
    buffer_.memory->invalidate(buffer_.offset + range_.offset(), range_.size());
    write(std::span(buffer_.host_address() + range_.offset(), range_.size()));
    buffer_.memory->flush(buffer_.offset + range_.offset(), range_.size());
  }

  void read_into(std::byte* target) const {
    buffer_.memory->invalidate(buffer_.offset + range_.offset(), range_.size());
    std::memcpy(target, buffer_.host_address() + range_.offset(), range_.size());
  }

 private:
  const BufferState& buffer_;
  BufferRange range_;
};

void check_same_size(const BufferRange& range, size_t bytes) {
  if (range.size() != bytes) {
    fail<ArgumentError>("the range has {} bytes, but the host's side has {}", range.size(), bytes);
  }
}

}  // namespace

/// All that one thread has on one device.
struct StreamState {
  explicit StreamState(std::shared_ptr<Context> device)
      : context(std::move(device)),
        staging(make_staging()),
        parameters(make_parameters()),
        workspaces(context->make_buffer_pool()) {}

  /// Cached memory, since packing writes out of order and downloads read.
  Ring make_staging() {
    return {*context, Memory::host, options.staging_blocks, options.staging_block_bytes};
  }
  Ring make_parameters() { return {*context, Memory::upload, kParameterBlocks, kParameterBlockBytes}; }

  /// Runs `step` on the pending recording, which is dropped if that leaves it unusable.
  template <class Step>
  void record(const Step& step) {
    if (!pending) {
      pending.emplace(context, RecordingOptions{.split = options.split, .run_while_recording = true},
                      Recorder::Owner::stream);
    }
    try {
      step(*pending);
    } catch (...) {
      if (pending->is_broken()) abandon_pending();
      throw;
    }
    if (pending->last_fence()) last_fence = pending->last_fence();
  }

  void abandon_pending() {
    if (pending->last_fence()) last_fence = pending->last_fence();
    pending.reset();
  }

  template <class Step>
  void add_command(const Step& step) {
    record(step);
    if (pending->commands() >= kMaxPendingCommands) flush();
  }

  void flush() {
    if (!pending) return;
    record([](Recorder& recorder) { recorder.submit(); });
    pending.reset();
  }

  /// `wanted` bytes of a ring if they fit its current block, and otherwise a multiple of `granule`.
  BufferRange take(Ring& ring, uint64_t wanted, uint64_t granule) {
    if (!pending && (!last_fence || last_fence->done())) ring.rewind();
    if (ring.free_bytes() < std::min(wanted, granule)) {
      if (pending) record([](Recorder& recorder) { recorder.cut(); });
      ring.advance(last_fence);
    }
    return ring.take(wanted <= ring.free_bytes() ? wanted : ring.free_bytes() / granule * granule);
  }

  /// Whether the host can write the buffer now, with no command left that should see the old contents.
  bool can_write_in_place(const BufferState& buffer) const {
    if (buffer.host_address() == nullptr) return false;
    return !buffer.memory->was_recorded() || (!pending && context->queue().is_idle());
  }

  std::shared_ptr<Context> context;
  StreamOptions options;
  Ring staging;
  Ring parameters;
  std::shared_ptr<BufferPool> workspaces;
  std::optional<Recorder> pending;
  /// Of the last batch that this stream submitted.
  std::shared_ptr<Fence> last_fence;
};

void Bridge::trim(Stream& stream) { stream.configure(StreamOptions(stream.state_->options)); }

}  // namespace detail

using detail::HostView;
using detail::Recorder;

Stream::Stream(std::shared_ptr<detail::Context> context)
    : state_(std::make_unique<detail::StreamState>(std::move(context))) {}

Stream::~Stream() {
  if (!detail::may_destroy()) return;
  try {
    state_->flush();
  } catch (const InternalError& finding) {
    state_->context->driver().validation().report(finding.what());
  } catch (const std::exception&) {
    // Other threads may count on the commands that were lost.
    state_->context->queue().fail_from_now_on(VK_ERROR_DEVICE_LOST);
  }
}

void Stream::upload(BufferRange to, const Fill& fill, uint64_t granule) {
  if (granule == 0 || granule > state_->staging.block_bytes()) {
    fail<ArgumentError>("an upload's granule must be from 1 to the {} bytes of a staging block, not {}",
                        state_->staging.block_bytes(), granule);
  }
  if (to.size() == 0) return;
  if (state_->can_write_in_place(checked_buffer(*state_->context, to))) {
    HostView(to).write([&](std::span<std::byte> bytes) { fill(0, bytes); });
    return;
  }
  for (uint64_t offset = 0; offset < to.size();) {
    const BufferRange piece = state_->take(state_->staging, to.size() - offset, granule);
    HostView(piece).write([&](std::span<std::byte> bytes) { fill(offset, bytes); });
    copy(piece, to.part(offset, piece.size()));
    offset += piece.size();
  }
}

void Stream::upload(BufferRange to, std::span<const std::byte> bytes) {
  detail::check_same_size(to, bytes.size());
  const auto copy_piece = [&](uint64_t offset, std::span<std::byte> piece) {
    std::memcpy(piece.data(), bytes.data() + offset, piece.size());
  };
  upload(to, copy_piece, 1);
}

void Stream::download(BufferRange from, std::span<std::byte> bytes) {
  detail::check_same_size(from, bytes.size());
  if (from.size() == 0) return;
  const detail::BufferState& buffer = checked_buffer(*state_->context, from);
  if (buffer.host_address() != nullptr && buffer.memory->is_host_cached()) {
    flush().wait();
    state_->context->queue().drain();
    state_->context->queue().settle();
    HostView(from).read_into(bytes.data());
    return;
  }
  for (uint64_t offset = 0; offset < from.size();) {
    const BufferRange piece = state_->take(state_->staging, from.size() - offset, 1);
    copy(from.part(offset, piece.size()), piece);
    flush().wait();
    HostView(piece).read_into(bytes.data() + offset);
    offset += piece.size();
  }
}

void Stream::dispatch(const Dispatch& dispatch, std::span<const std::byte> parameters) {
  if (parameters.empty()) {
    state_->add_command([&](Recorder& recorder) { recorder.dispatch(dispatch); });
    return;
  }
  if (dispatch.parameters.size() > 0) fail<ArgumentError>("give parameters as a range or as bytes, not both");
  if (parameters.size() > detail::kParameterBlockBytes) {
    fail<UnsupportedError>("a stream takes at most {} bytes of parameters, not {}",
                           detail::kParameterBlockBytes, parameters.size());
  }
  Dispatch completed = dispatch;
  completed.parameters = state_->take(state_->parameters, parameters.size(), parameters.size());
  HostView(completed.parameters).write([&](std::span<std::byte> bytes) {
    std::memcpy(bytes.data(), parameters.data(), bytes.size());
  });
  state_->add_command([&](Recorder& recorder) { recorder.dispatch(completed); });
}

void Stream::copy(BufferRange from, BufferRange to) {
  state_->add_command([&](Recorder& recorder) { recorder.copy(from, to); });
}

void Stream::fill(BufferRange range, uint32_t word) {
  state_->add_command([&](Recorder& recorder) { recorder.fill(range, word); });
}

Buffer Stream::workspace(uint64_t size) {
  if (!state_->workspaces->find_idle(size))
    state_->flush();  // Pending commands hold on to those that they use.
  return detail::Bridge::wrap(state_->workspaces->take(*state_->context, size), size);
}

Submission Stream::flush() {
  state_->flush();
  return detail::Bridge::wrap(*state_->context, state_->last_fence);
}

void Stream::configure(const StreamOptions& options) {
  detail::check_split(options.split);
  if (options.staging_blocks == 0 || options.staging_block_bytes < 256) {
    fail<ArgumentError>("staging needs at least one block, of at least 256 bytes");
  }
  state_->flush();
  state_->options = options;
  state_->staging = state_->make_staging();
  state_->parameters = state_->make_parameters();
}

}  // namespace pumice::vk
