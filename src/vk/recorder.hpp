// What is behind a Recording and a Stream: it checks commands, adds barriers, cuts and submits.
#pragma once

#include "vk/barrier_tracker.hpp"
#include "vk/command_buffer.hpp"
#include "vk/hazard_checker.hpp"
#include "vk/profile.hpp"

namespace pumice::vk::detail {

/// Throws ArgumentError for limits that are not positive.
void check_split(const Split& split);

class Recorder {
 public:
  /// A recording follows what was submitted before its first command buffer. A stream stays open while
  /// others submit, so each of its command buffers follows what was submitted before that one.
  enum class Owner : uint8_t { recording, stream };

  Recorder(std::shared_ptr<Context> context, const RecordingOptions& options, Owner owner = Owner::recording);

  void dispatch(const Dispatch& dispatch);
  void copy(const BufferRange& from, const BufferRange& to);
  void fill(const BufferRange& range, uint32_t word);

  /// Ends the current command buffer, if there is one, without waiting for the split's limits.
  void cut();
  /// Ends the recording and completes its first run, or replays it. See `Recording::submit`.
  void submit(const std::function<bool()>& is_cancelled = nullptr);

  /// Of the last batch submitted; null before the first.
  [[nodiscard]] const std::shared_ptr<Fence>& last_fence() const { return last_fence_; }
  [[nodiscard]] Context& context() const { return *context_; }
  [[nodiscard]] int64_t commands() const { return dispatches_ + transfers_; }
  [[nodiscard]] bool is_broken() const { return state_ == State::broken; }
  [[nodiscard]] std::vector<Timing> timings() const;
  [[nodiscard]] std::map<std::string, int64_t> stats() const;

 private:
  enum class State : uint8_t { recording, ended, broken };

  /// All that the GPU needs to run the commands; the queue shares it while it does.
  struct Resources {
    std::shared_ptr<CommandMemory> memory;
    std::vector<std::shared_ptr<const void>> objects;
  };

  template <class Step>
  void change(const Step& step);
  template <class Object>
  bool retain(Object& object);

  void record_dispatch(const Dispatch& dispatch, const PipelineState& pipeline);
  template <class Record>
  void in_slices(uint64_t units, double cost_of_each, const Record& record);
  void make_room_in_submission(double cost);
  BufferRange placeholder();
  CommandBuffer& current();
  CommandBuffer& prepare_for(std::span<const Use> uses);
  void count_towards_split(double cost);
  void end_current();
  void end_recording();
  void cut_current();
  /// False if it was cancelled.
  bool submit_from(size_t first, const std::function<bool()>& is_cancelled);
  void submit_batch(size_t first, size_t end, bool more_follows);

  std::shared_ptr<Context> context_;
  RecordingOptions options_;
  Owner owner_;
  State state_ = State::recording;
  std::shared_ptr<Resources> resources_;
  /// Spares most of the atomic operations and memory of retaining an object again and again.
  std::array<const void*, 256> recently_retained_{};
  BufferRange placeholder_;
  /// Of the dispatch that is being recorded: its storage buffers, then its parameters.
  std::array<Use, kMaxStorageBuffers + 1> uses_;

  BarrierTracker tracker_;
  std::optional<HazardChecker> checker_;
  std::optional<CommandBuffer> current_;
  std::vector<VkCommandBuffer> ended_;
  std::shared_ptr<Fence> last_fence_;

  /// What the current command buffer may take, and has taken.
  double allowed_commands_;
  double allowed_cost_;
  double commands_ = 0;
  double cost_ = 0;
  /// The positions in `ended_` at which a submission is full, and the cost since the last of them.
  std::vector<size_t> submission_ends_;
  double submission_cost_ = 0;

  std::vector<std::string> timed_labels_;
  int64_t dispatches_ = 0;
  int64_t transfers_ = 0;
  int64_t barriers_ = 0;
};

}  // namespace pumice::vk::detail
