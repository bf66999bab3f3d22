#include "vk/recorder.hpp"

#include <algorithm>

#include "support/fail.hpp"
#include "support/hash.hpp"
#include "vk/bridge.hpp"
#include "vk/buffer.hpp"
#include "vk/command_checks.hpp"
#include "vk/context.hpp"
#include "vk/pipelines.hpp"

namespace pumice::vk {

namespace detail {

void check_split(const Split& split) {
  if (split.first_commands > 0 && split.max_commands > 0 && split.first_cost > 0 && split.max_cost > 0)
    return;
  fail<ArgumentError>("the limits of a Split must be above 0; Split::none() does not split");
}

Recorder::Recorder(std::shared_ptr<Context> context, const RecordingOptions& options, Owner owner)
    : context_(std::move(context)),
      options_(options),
      owner_(owner),
      resources_(std::make_shared<Resources>(Resources{.memory = context_->lend_command_memory()})),
      tracker_(context_->driver().is_adopted()),
      allowed_commands_(std::min(options.split.first_commands, options.split.max_commands)),
      allowed_cost_(std::min(options.split.first_cost, options.split.max_cost)) {
  check_split(options.split);
  if (options.timestamps && !context_->capabilities().timestamps) {
    fail<UnsupportedError>("{} has no timestamps on its compute queue", quote(context_->capabilities().name));
  }
  if (context_->driver().configuration().validate) checker_.emplace(context_->driver().validation());
}

/// If `step` throws, a command may be half recorded, so the recording refuses all further use.
template <class Step>
void Recorder::change(const Step& step) {
  if (state_ == State::ended) fail<ArgumentError>("the recording was submitted, and takes no more commands");
  if (state_ == State::broken) fail<DeviceError>("the recording failed earlier; record a new one");
  state_ = State::broken;
  step();
  state_ = State::recording;
}

/// False if it is known to be retained already.
template <class Object>
inline bool Recorder::retain(Object& object) {
  const uint64_t hash = hash_combine(0, reinterpret_cast<uintptr_t>(&object));
  if (std::exchange(recently_retained_[hash % recently_retained_.size()], &object) == &object) return false;
  resources_->objects.push_back(object.shared_from_this());
  return true;
}

/// Calls `record(first, count)` for as few runs of the units as it takes for each to fit a submission.
template <class Record>
void Recorder::in_slices(uint64_t units, double cost_of_each, const Record& record) {
  const double most = context_->capabilities().limits.submission_cost;
  const uint64_t step = static_cast<double>(units) * cost_of_each > most
                            ? std::max<uint64_t>(1, static_cast<uint64_t>(most / cost_of_each))
                            : units;
  for (uint64_t first = 0; first < units; first += step) {
    const uint64_t count = std::min(step, units - first);
    const double cost = static_cast<double>(count) * cost_of_each;
    make_room_in_submission(cost);
    record(first, count);
    count_towards_split(cost);
  }
}

void Recorder::make_room_in_submission(double cost) {
  if (submission_cost_ > 0 && submission_cost_ + cost > context_->capabilities().limits.submission_cost) {
    if (current_) cut_current();
    submission_ends_.push_back(ended_.size());
    submission_cost_ = 0;
  }
  submission_cost_ += cost;
}

void Recorder::dispatch(const Dispatch& dispatch) {
  const PipelineState& pipeline = check_dispatch(*context_, dispatch);
  change([&] { record_dispatch(dispatch, pipeline); });
}

void Recorder::record_dispatch(const Dispatch& dispatch, const PipelineState& pipeline) {
  const bool runs = dispatch.groups[0] > 0 && dispatch.groups[1] > 0 && dispatch.groups[2] > 0;
  size_t count = 0;
  if (runs) {
    for (const Binding& binding : dispatch.buffers) {
      Use& use = uses_[count++];
      use.range = binding.range;
      use.path = Path::storage;
      use.writes = binding.written;
      if (binding.range.size() == 0) use.range = placeholder();
    }
    if (dispatch.parameters.size() > 0) uses_[count++] = {dispatch.parameters, Path::uniform, false};
    retain(pipeline);
  }

  const std::span<const Use> uses(uses_.data(), count);
  const uint32_t units = runs && pipeline.is_sliceable ? dispatch.groups[1] : 1;
  const uint32_t rows_in_each = dispatch.groups[1] / units;
  in_slices(units, dispatch.cost / units, [&](uint64_t first, uint64_t taken) {
    CommandBuffer& commands = prepare_for(uses);
    if (options_.timestamps && first == 0) commands.timestamp(2 * timed_labels_.size());
    if (runs) commands.dispatch(dispatch, uses, first, taken * rows_in_each);
    if (options_.timestamps && first + taken == units) {
      commands.timestamp((2 * timed_labels_.size()) + 1);
      timed_labels_.emplace_back(dispatch.label.empty() ? pipeline.name : dispatch.label);
    }
  });
  ++dispatches_;
}

/// Stands in for empty ranges, which Vulkan cannot bind.
BufferRange Recorder::placeholder() {
  constexpr uint64_t kBytes = 256;
  if (placeholder_.size() == 0) {
    const std::shared_ptr<BufferState> buffer = allocate_buffer(*context_, kBytes, Memory::device);
    resources_->objects.push_back(buffer);
    placeholder_ = Bridge::range(buffer.get(), 0, kBytes);
  }
  return placeholder_;
}

void Recorder::copy(const BufferRange& from, const BufferRange& to) {
  check_copy(*context_, from, to);
  change([&] {
    in_slices(to.size(), kCostPerByte, [&](uint64_t first, uint64_t bytes) {
      const Use source{from.part(first, bytes), Path::transfer, false};
      const Use target{to.part(first, bytes), Path::transfer, true};
      prepare_for(std::array{source, target}).copy(source.range, target.range);
      ++transfers_;
    });
  });
}

void Recorder::fill(const BufferRange& range, uint32_t word) {
  check_fill(*context_, range);
  change([&] {
    in_slices(range.size() / sizeof word, kCostPerByte * sizeof word, [&](uint64_t first, uint64_t words) {
      const Use target{range.part(first * sizeof word, words * sizeof word), Path::transfer, true};
      prepare_for(std::array{target}).fill(target.range, word);
      ++transfers_;
    });
  });
}

CommandBuffer& Recorder::current() {
  if (!current_) {
    current_.emplace(*context_, *resources_->memory, checker_ ? &*checker_ : nullptr).begin();
    if (ended_.empty() || owner_ == Owner::stream) current_->barrier(tracker_.opening());
  }
  return *current_;
}

CommandBuffer& Recorder::prepare_for(std::span<const Use> uses) {
  for (const Use& use : uses) {
    BufferState& buffer = *Bridge::buffer(use.range);
    if (retain(buffer) && buffer.memory) buffer.memory->mark_recorded();
  }
  // A barrier reaches back across command buffers, so a cut needs none of its own.
  CommandBuffer& commands = current();
  const Barrier barrier = tracker_.admit(uses);
  commands.barrier(barrier);
  barriers_ += barrier.is_empty() ? 0 : 1;
  return commands;
}

void Recorder::count_towards_split(double cost) {
  commands_ += 1;
  cost_ += cost;
  if (commands_ >= allowed_commands_ || cost_ >= allowed_cost_) cut_current();
}

void Recorder::cut() {
  change([&] {
    if (current_) cut_current();
  });
}

void Recorder::end_current() {
  current().end();
  ended_.push_back(current().executable());
  current_.reset();
}

void Recorder::cut_current() {
  end_current();
  commands_ = cost_ = 0;
  allowed_commands_ = std::min<double>(2 * allowed_commands_, options_.split.max_commands);
  allowed_cost_ = std::min(2 * allowed_cost_, options_.split.max_cost);
  if (options_.run_while_recording) submit_batch(ended_.size() - 1, ended_.size(), true);
}

void Recorder::submit(const std::function<bool()>& is_cancelled) {
  bool is_complete = false;
  if (state_ == State::ended) {
    // Allowing simultaneous use would slow down every run on some drivers.
    last_fence_->wait();
    is_complete = submit_from(0, is_cancelled);
  } else {
    change([&] {
      const size_t first = options_.run_while_recording ? ended_.size() : 0;
      end_recording();
      is_complete = submit_from(first, is_cancelled);
    });
    state_ = State::ended;
  }
  if (!is_complete) fail<CancelledError>("the run was told to terminate");
}

void Recorder::end_recording() {
  const Barrier closing = tracker_.closing();
  if (current_ || ended_.empty() || !closing.is_empty()) {
    current().barrier(closing);
    end_current();
  }
  if (checker_) checker_->on_end();
}

bool Recorder::submit_from(size_t first, const std::function<bool()>& is_cancelled) {
  std::shared_ptr<Fence> earlier;
  for (const size_t end : submission_ends_) {
    if (end <= first) continue;
    submit_batch(std::exchange(first, end), end, true);
    if (!is_cancelled) continue;
    if (earlier) earlier->wait();
    earlier = last_fence_;
    // However the run ends here, the caller may then reuse its buffers.
    try {
      if (!is_cancelled()) continue;
    } catch (...) {
      last_fence_->wait();
      throw;
    }
    last_fence_->wait();
    return false;
  }
  submit_batch(first, ended_.size(), false);
  return true;
}

void Recorder::submit_batch(size_t first, size_t end, bool more_follows) {
  CommandMemory& memory = *resources_->memory;
  VkSemaphore signal = more_follows ? memory.unsignalled() : nullptr;
  last_fence_ = context_->queue().submit({.command_buffers = std::span(ended_).subspan(first, end - first),
                                          .wait = memory.signalled(),
                                          .signal = signal,
                                          .resources = resources_});
  memory.set_signalled(signal);
}

std::vector<Timing> Recorder::timings() const {
  if (!options_.timestamps || state_ != State::ended) {
    fail<ArgumentError>("timings need a recording that was made with timestamps and submitted");
  }
  last_fence_->wait();
  const DeviceApi& api = context_->api();
  std::vector<uint64_t> ticks(2 * timed_labels_.size());
  for (size_t first = 0; first < ticks.size(); first += CommandMemory::kQueriesPerPool) {
    const size_t count = std::min<size_t>(CommandMemory::kQueriesPerPool, ticks.size() - first);
    VkQueryPool pool = resources_->memory->timestamp_pool(first / CommandMemory::kQueriesPerPool);
    check(api.GetQueryPoolResults(api.device, pool, 0, count, count * sizeof(uint64_t), &ticks[first],
                                  sizeof(uint64_t), VK_QUERY_RESULT_64_BIT | VK_QUERY_RESULT_WAIT_BIT),
          "read timestamps");
  }

  const PhysicalDevice& device = context_->physical_device();
  const auto microseconds = [&](uint64_t from, uint64_t to) {
    const uint64_t elapsed = (to - from) & (UINT64_MAX >> (64 - device.timestamp_bits));  // Counters wrap.
    return static_cast<double>(elapsed) * device.timestamp_nanoseconds / 1000;
  };
  std::vector<Timing> timings;
  timings.reserve(timed_labels_.size());
  for (size_t index = 0; index < timed_labels_.size(); ++index) {
    timings.push_back({.label = timed_labels_[index],
                       .start_microseconds = microseconds(ticks[0], ticks[2 * index]),
                       .microseconds = microseconds(ticks[2 * index], ticks[(2 * index) + 1])});
  }
  return timings;
}

std::map<std::string, int64_t> Recorder::stats() const {
  return {{"dispatches", dispatches_},
          {"transfers", transfers_},
          {"barriers", barriers_},
          {"command_buffers", std::ssize(ended_) + (current_ ? 1 : 0)}};
}

}  // namespace detail

Recording::Recording(const Device& device, const RecordingOptions& options)
    : recorder_(std::make_unique<detail::Recorder>(detail::context_of(device).shared_from_this(), options)) {}
Recording::Recording(Recording&&) noexcept = default;
Recording& Recording::operator=(Recording&&) noexcept = default;
Recording::~Recording() = default;

detail::Recorder& Recording::recorder() const {
  if (!recorder_) fail<ArgumentError>("the Recording was moved from");
  return *recorder_;
}

void Recording::dispatch(const Dispatch& dispatch) { recorder().dispatch(dispatch); }
void Recording::copy(BufferRange from, BufferRange to) { recorder().copy(from, to); }
void Recording::fill(BufferRange range, uint32_t word) { recorder().fill(range, word); }
std::vector<Timing> Recording::timings() const { return recorder().timings(); }
std::map<std::string, int64_t> Recording::stats() const { return recorder().stats(); }

Submission Recording::submit(const std::function<bool()>& is_cancelled) {
  recorder().submit(is_cancelled);
  return detail::Bridge::wrap(recorder_->context(), recorder_->last_fence());
}

}  // namespace pumice::vk
