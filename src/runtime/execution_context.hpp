// The device memory and the recordings that a run uses. They serve one run at a time, and are kept for the
// next.
#pragma once

#include <atomic>
#include <list>
#include <pumice/session.hpp>

#include "plan/plan_capacity.hpp"
#include "runtime/kernel_timing.hpp"
#include "runtime/pipelined_copy.hpp"
#include "runtime/weights.hpp"

namespace pumice::runtime {

/// A program with its pipelines and weights on a device. It never changes, so runs share it.
struct LoadedProgram {
  plan::Program program;
  std::vector<vk::Pipeline> pipelines;
  std::vector<Weight> weights;
};

/// What a run is given. Inputs and results are in the program's order.
struct RunArguments {
  std::shared_ptr<const LoadedProgram> loaded;
  std::vector<int64_t> symbol_values;
  /// See `ir::Graph`. If set, a run may replay a recording that was planned for slightly larger sizes.
  bool has_data_dependent_sizes = false;
  /// Where other buffers stand in for the program's, by position in `Program::buffers`.
  std::map<size_t, vk::BufferRange> bound{};
  /// Results that are copied to an application's buffer as well, since one buffer serves several outputs.
  std::vector<std::pair<size_t, vk::BufferRange>> copies{};
  /// For a program with a parameter buffer: the symbols' values once the KV cache is full. If they are given,
  /// the run is recorded for them, so that the runs up to then can replay the same recording.
  std::vector<int64_t> capacity_values{};
  /// The bound buffers that come from a pool. Once the pool frees one of them, the recording is dropped too,
  /// since it would keep that buffer's memory alive.
  std::vector<std::weak_ptr<const vk::Buffer>> borrowed{};
};

struct Counters {
  std::atomic<int64_t> recordings = 0;
  std::atomic<int64_t> simplified_programs = 0;
  std::atomic<int64_t> precompiled_programs = 0;
  std::atomic<int64_t> context_bytes = 0;
};

/// An arena, staging memory, and the recordings that use them. It belongs to no thread.
class ExecutionContext {
 public:
  ExecutionContext(vk::Device device, target::DeviceFacts facts, std::shared_ptr<Counters> counters,
                   bool timestamps);
  ExecutionContext(const ExecutionContext&) = delete;
  ExecutionContext& operator=(const ExecutionContext&) = delete;
  ~ExecutionContext();

  struct Submitted {
    vk::Submission kernels;
    /// Large results cross the bus after the kernels, in submissions of their own.
    vk::Submission all;
  };

  /// Copies the inputs that are not bound, and submits the run, recording it if these arguments are new.
  /// All of the run before must have ended.
  Submitted start(const RunArguments& arguments, std::span<const Value* const> inputs,
                  const RunOptions& options);

  /// A quick guess, since a recording that was planned for larger sizes is not checked against these.
  [[nodiscard]] bool is_likely_to_replay(const RunArguments& arguments) const;

  [[nodiscard]] int64_t dispatches() const { return replays_.front().dispatches; }
  /// The bytes that the run moves through staging memory, both ways.
  [[nodiscard]] int64_t staged_bytes() const { return replays_.front().staged_bytes; }

  // Call the next four only after the kernels have ended. The first two copy a tensor out of staging memory,
  // so it must not be bound.
  [[nodiscard]] Value input(size_t position) const;
  [[nodiscard]] Value result(size_t position) const;
  /// Positions in `Program::overflow_checks`.
  [[nodiscard]] std::vector<size_t> overflows() const;
  [[nodiscard]] std::vector<KernelTiming> timings() const;

 private:
  /// Memory that the host and the device both reach.
  struct Staging {
    vk::Memory memory;
    vk::Buffer buffer{};
    vk::Mapping mapping{};
  };

  /// The place in staging memory of an input or a result that is not bound.
  struct Staged {
    const Staging* staging;
    uint64_t offset;
    /// Set if it is copied in pieces, and not by the recording.
    std::optional<StagedTransfer> pipelined{};
  };

  struct Replay {
    /// The arguments of the latest run that used this recording.
    RunArguments arguments;
    std::vector<int64_t> planned_values;
    /// Present with a parameter buffer, which lies at the start of the inputs' staging memory.
    std::optional<plan::PlanCapacity> capacity;
    std::map<size_t, Staged> staged;
    vk::Recording recording;
    int64_t dispatches = 0;
    int64_t staged_bytes = 0;
    /// Kept only with timestamps.
    std::vector<plan::Launch> launches{};
  };

  struct Planned {
    std::vector<int64_t> values;
    plan::RunPlan plan;
    std::optional<plan::PlanCapacity> capacity{};
  };

  [[nodiscard]] Value staged_value(size_t buffer) const;
  /// Each flag has a range of its own, or there would be a barrier between any two kernels that have one.
  [[nodiscard]] uint64_t overflow_flag_offset(size_t check) const;
  void clear_overflow_flags() const;
  bool recall(const RunArguments& arguments, expr::DimensionValues& value);
  /// Drops old recordings to make room for a new one with this many dispatches.
  void evict_for(const RunArguments& arguments, int64_t dispatches);
  [[nodiscard]] bool reads_staged_inputs() const;
  [[nodiscard]] Planned plan_for(const RunArguments& arguments, const std::vector<int64_t>& values) const;
  [[nodiscard]] std::vector<int64_t> with_headroom(const RunArguments& arguments) const;
  [[nodiscard]] Planned plan_ahead(const RunArguments& arguments, expr::DimensionValues& value) const;
  plan::RunPlan prepare(const RunArguments& arguments, Planned planned);
  void grow(vk::Buffer& buffer, uint64_t bytes, vk::Memory memory);
  void grow(Staging& staging, uint64_t bytes);
  void stage_inputs(std::span<const Value* const> inputs, expr::DimensionValues& value) const;
  /// Returns the last submission, or `kernels` if no result is large.
  vk::Submission start_downloads(const vk::Submission& kernels, expr::DimensionValues& value);
  void record(const plan::RunPlan& plan);
  /// Returns where shaders find the parameter buffer.
  vk::BufferRange record_parameters();
  [[nodiscard]] vk::BufferRange staged_range(size_t buffer, const plan::RunPlan& plan) const;
  [[nodiscard]] vk::BufferRange range_of(size_t buffer, const plan::RunPlan& plan) const;

  vk::Device device_;
  target::DeviceFacts facts_;
  std::shared_ptr<Counters> counters_;
  bool timestamps_;
  vk::Buffer arena_;
  /// Where staged parameters are copied, unless shaders read them in place.
  vk::Buffer parameters_;
  Staging inputs_;
  Staging results_{vk::Memory::host};
  Staging overflow_flags_{vk::Memory::host};
  /// The most recently used comes first.
  std::list<Replay> replays_;
  /// Of the latest run, by position in `Program::buffers`.
  std::map<size_t, PipelinedDownload> downloads_;
};

}  // namespace pumice::runtime
