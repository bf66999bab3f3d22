#include "runtime/execution_context.hpp"

#include <algorithm>

#include "expr/walk.hpp"
#include "support/element_type.hpp"
#include "support/format.hpp"
#include "support/parallel.hpp"
#include "support/rounding.hpp"
#include "support/written_value.hpp"
#include "vk/private_api.hpp"

namespace pumice::runtime {
namespace {

// These bound the memory of a session that sees ever new shapes. A model may have many programs.
constexpr ptrdiff_t kMostReplaysOfAProgram = 32;
constexpr size_t kMostReplays = 256;
/// A recurrence is recorded step by step, and each dispatch takes most of a kilobyte of host memory.
constexpr int64_t kMostRecordedDispatches = 1 << 17;

/// A shader writes a result of up to this size straight to host memory, which is quicker than a barrier and a
/// copy.
constexpr int64_t kMostDirectResultBytes = 16 << 10;

bool shares_host_memory(const vk::Capabilities& device) {
  return device.features.unified_memory && device.kind != vk::DeviceKind::discrete;
}

/// Adds the `count` bindings that cover one buffer. A dispatch's first buffer is the one that it writes. The
/// shader never reaches a binding that starts beyond the end of the buffer, but Vulkan needs it to be bound
/// to something.
void add_bindings(const vk::BufferRange& whole, int count, uint64_t bytes_per_binding,
                  std::vector<vk::Binding>& bindings) {
  const bool is_written = bindings.empty();
  for (int i = 0; i < count; ++i) {
    const uint64_t offset = i * bytes_per_binding < whole.size() ? i * bytes_per_binding : 0;
    bindings.push_back({whole.part(offset, std::min(bytes_per_binding, whole.size() - offset)), is_written});
  }
}

bool use_same_buffers(const RunArguments& a, const RunArguments& b) {
  return a.loaded == b.loaded && a.bound == b.bound && a.copies == b.copies;
}

}  // namespace

ExecutionContext::ExecutionContext(vk::Device device, target::DeviceFacts facts,
                                   std::shared_ptr<Counters> counters, bool timestamps)
    : device_(std::move(device)),
      facts_(std::move(facts)),
      counters_(std::move(counters)),
      timestamps_(timestamps),
      inputs_{device_.capabilities().features.mappable_memory && !shares_host_memory(device_.capabilities())
                  ? vk::Memory::upload
                  : vk::Memory::host} {}

ExecutionContext::~ExecutionContext() {
  counters_->context_bytes -=
      static_cast<int64_t>(arena_.size() + parameters_.size() + inputs_.buffer.size() +
                           results_.buffer.size() + overflow_flags_.buffer.size());
}

ExecutionContext::Submitted ExecutionContext::start(const RunArguments& arguments,
                                                    std::span<const Value* const> inputs,
                                                    const RunOptions& options) {
  expr::DimensionValues value(arguments.symbol_values);
  if (recall(arguments, value)) {
    stage_inputs(inputs, value);
  } else {
    const plan::RunPlan plan = prepare(arguments, plan_ahead(arguments, value));
    // The inputs come first, because the GPU starts on the first commands while the rest are recorded.
    stage_inputs(inputs, value);
    record(plan);
  }
  const vk::Submission kernels = replays_.front().recording.submit(options.is_cancelled);
  return {kernels, start_downloads(kernels, value)};
}

vk::Submission ExecutionContext::start_downloads(const vk::Submission& kernels,
                                                 expr::DimensionValues& value) {
  const Replay& replay = replays_.front();
  const plan::Program& program = replay.arguments.loaded->program;
  downloads_.clear();
  vk::Submission last = kernels;
  for (const size_t result : program.results) {
    const auto staged = replay.staged.find(result);
    if (staged == replay.staged.end() || !staged->second.pipelined || downloads_.contains(result)) continue;
    const PipelinedDownload download(device_, *staged->second.pipelined,
                                     value(program.buffers[result].bytes));
    last = downloads_.emplace(result, download).first->second.last_piece();
  }
  return last;
}

bool ExecutionContext::is_likely_to_replay(const RunArguments& arguments) const {
  return std::ranges::any_of(replays_, [&](const Replay& replay) {
    const std::vector<int64_t>& planned = replay.planned_values;
    return (planned == arguments.symbol_values || planned == arguments.capacity_values) &&
           use_same_buffers(replay.arguments, arguments);
  });
}

Value ExecutionContext::input(size_t position) const {
  return staged_value(replays_.front().arguments.loaded->program.inputs[position]);
}

Value ExecutionContext::result(size_t position) const {
  return staged_value(replays_.front().arguments.loaded->program.results[position]);
}

uint64_t ExecutionContext::overflow_flag_offset(size_t check) const {
  return check * std::max<uint64_t>(facts_.binding_alignment, sizeof(uint32_t));
}

std::vector<size_t> ExecutionContext::overflows() const {
  const size_t count = replays_.front().arguments.loaded->program.overflow_checks.size();
  if (count == 0) return {};
  overflow_flags_.mapping.invalidate();
  const std::span<const std::byte> flags = overflow_flags_.mapping.bytes();
  std::vector<size_t> found;
  for (size_t check = 0; check < count; ++check) {
    if (flags[overflow_flag_offset(check)] != std::byte{0}) found.push_back(check);
  }
  return found;
}

void ExecutionContext::clear_overflow_flags() const {
  const size_t count = replays_.front().arguments.loaded->program.overflow_checks.size();
  if (count == 0) return;
  std::ranges::fill(overflow_flags_.mapping.bytes().first(overflow_flag_offset(count)), std::byte{0});
  overflow_flags_.mapping.flush();
}

Value ExecutionContext::staged_value(size_t buffer) const {
  const Replay& replay = replays_.front();
  const ir::Tensor& tensor = replay.arguments.loaded->program.buffers[buffer].tensor;
  const ElementType type = tensor.type();
  const std::vector<int64_t> shape = ir::evaluate(tensor.shape(), replay.arguments.symbol_values);
  const size_t bytes = byte_count(type, element_count(shape));
  if (const auto download = downloads_.find(buffer); download != downloads_.end())
    return written_value(type, shape, bytes,
                         [&](std::span<std::byte> to) { download->second.read_into(to); });
  const Staged& staged = replay.staged.at(buffer);
  staged.staging->mapping.invalidate();
  return Value::copy_of(type, shape, staged.staging->mapping.bytes().subspan(staged.offset, bytes));
}

std::vector<KernelTiming> ExecutionContext::timings() const {
  const Replay& replay = replays_.front();
  expr::DimensionValues value(replay.arguments.symbol_values);
  std::vector<KernelTiming> timings;
  for (const vk::Timing& time : replay.recording.timings()) {
    const plan::Launch& launch = replay.launches.at(timings.size());
    const plan::Dispatch& dispatch = *launch.dispatch;
    const auto& [kind, sizes, mapping] = dispatch.summary;
    const vk::detail::PipelineStatistics statistics =
        vk::detail::statistics_of(replay.arguments.loaded->pipelines[dispatch.shader]);
    timings.push_back({text("{} {} {}", kind, ir::evaluate(sizes, replay.arguments.symbol_values), mapping),
                       dispatch.nodes, launch.barrier_group, time.start_microseconds, time.microseconds,
                       launch.operations, launch.bytes, statistics.registers, statistics.spills});
    if (const auto& tag = dispatch.tuning_tag) {
      schedule::Workload workload{tag->kernel};
      std::ranges::transform(tag->size.all(), workload.size.begin(), std::ref(value));
      timings.back().tiled = {workload, tag->tile, tag->trials, tag->is_merge};
    }
  }
  return timings;
}

bool ExecutionContext::recall(const RunArguments& arguments, expr::DimensionValues& value) {
  replays_.remove_if([](const Replay& replay) {
    return std::ranges::any_of(replay.arguments.borrowed,
                               [](const auto& buffer) { return buffer.expired(); });
  });
  const auto found = std::ranges::find_if(replays_, [&](const Replay& replay) {
    if (!use_same_buffers(replay.arguments, arguments)) return false;
    if (replay.planned_values == arguments.symbol_values) return true;
    if (!replay.capacity) return false;
    if (replay.planned_values == arguments.capacity_values) return replay.capacity->allows(value);
    return arguments.has_data_dependent_sizes && replay.capacity->allows(value) &&
           replay.capacity->wastes_little(value);
  });
  if (found == replays_.end()) return false;
  found->arguments.symbol_values = arguments.symbol_values;
  replays_.splice(replays_.begin(), replays_, found);
  return true;
}

void ExecutionContext::evict_for(const RunArguments& arguments, int64_t dispatches) {
  ptrdiff_t seen = 0;
  replays_.remove_if([&](const Replay& replay) {
    return replay.arguments.loaded == arguments.loaded && ++seen == kMostReplaysOfAProgram;
  });
  if (replays_.size() == kMostReplays) replays_.pop_back();
  for (const Replay& replay : replays_) dispatches += replay.dispatches;
  for (; dispatches > kMostRecordedDispatches && !replays_.empty(); replays_.pop_back())
    dispatches -= replays_.back().dispatches;
}

bool ExecutionContext::reads_staged_inputs() const {
  return shares_host_memory(device_.capabilities()) || inputs_.memory == vk::Memory::upload;
}

ExecutionContext::Planned ExecutionContext::plan_for(const RunArguments& arguments,
                                                     const std::vector<int64_t>& values) const {
  // Shaders use some inputs and results where the host does, with no copy between.
  const plan::Program& program = arguments.loaded->program;
  std::set<size_t> supplied;
  if (reads_staged_inputs()) supplied.insert(program.inputs.begin(), program.inputs.end());
  for (const size_t result : program.results) {
    const plan::Buffer& buffer = program.buffers[result];
    if (shares_host_memory(device_.capabilities()) ||
        (buffer.is_only_written && expr::evaluate(buffer.bytes, values) <= kMostDirectResultBytes))
      supplied.insert(result);
  }
  for (const auto& [buffer, range] : arguments.bound) supplied.insert(buffer);
  Planned planned{values, plan::plan_run(program, values, facts_, supplied)};
  if (program.has_parameter_buffer) {
    planned.capacity.emplace(program, planned.plan,
                             static_cast<int64_t>(device_.capabilities().limits.parameter_alignment));
  }
  return planned;
}

/// Raises the symbols that have changed since the program's last run by an eighth.
std::vector<int64_t> ExecutionContext::with_headroom(const RunArguments& arguments) const {
  const std::vector<int64_t>& actual = arguments.symbol_values;
  std::vector<int64_t> raised = arguments.capacity_values.empty() ? actual : arguments.capacity_values;
  const auto last = std::ranges::find_if(
      replays_, [&](const Replay& replay) { return replay.arguments.loaded == arguments.loaded; });
  for (size_t i = 0; last != replays_.end() && i < raised.size(); ++i) {
    if (raised[i] == actual[i] && last->arguments.symbol_values[i] != actual[i]) raised[i] += actual[i] / 8;
  }
  return raised;
}

ExecutionContext::Planned ExecutionContext::plan_ahead(const RunArguments& arguments,
                                                       expr::DimensionValues& value) const {
  const plan::Program& program = arguments.loaded->program;
  const auto try_to_plan = [&](const std::vector<int64_t>& values) -> std::optional<Planned> {
    try {
      if (!program.has_parameter_buffer || values.empty() || values == arguments.symbol_values ||
          !program.size_guards.hold_for(values))
        return std::nullopt;
      Planned planned = plan_for(arguments, values);
      if (planned.capacity.value().allows(value)) return planned;
    } catch (const Error&) {  // NOLINT(bugprone-empty-catch): those dimensions are a guess.
    }
    return std::nullopt;
  };
  if (arguments.has_data_dependent_sizes) {
    std::optional<Planned> ample = try_to_plan(with_headroom(arguments));
    if (ample && ample->capacity.value().wastes_little(value)) return std::move(*ample);
  }
  std::optional<Planned> when_full = try_to_plan(arguments.capacity_values);
  return when_full ? std::move(*when_full) : plan_for(arguments, arguments.symbol_values);
}

plan::RunPlan ExecutionContext::prepare(const RunArguments& arguments, Planned planned) {
  const plan::Program& program = arguments.loaded->program;
  auto& [values, plan, capacity] = planned;
  grow(arena_, plan.arena_bytes, vk::Memory::device);
  grow(overflow_flags_, overflow_flag_offset(program.overflow_checks.size()));
  const int64_t parameter_bytes = capacity ? capacity->parameter_bytes() : 0;
  if (!reads_staged_inputs()) grow(parameters_, parameter_bytes, vk::Memory::device);

  std::map<size_t, Staged> staged;
  int64_t staged_bytes = 0;
  const int64_t alignment = std::max<int64_t>(facts_.binding_alignment, 64);
  const auto aligned = [&](int64_t bytes) { return rounded_up(bytes, alignment); };
  for (auto [staging, buffers, bytes] : {std::tuple(&inputs_, &program.inputs, aligned(parameter_bytes)),
                                         std::tuple(&results_, &program.results, int64_t{0})}) {
    for (const size_t buffer : *buffers) {
      if (arguments.bound.contains(buffer) || staged.contains(buffer)) continue;
      staged.emplace(buffer, Staged{staging, static_cast<uint64_t>(bytes)});
      bytes += aligned(plan.slots[buffer].bytes);
    }
    grow(*staging, bytes);
    staged_bytes += bytes;
  }
  for (auto& [buffer, place] : staged) {
    const auto& [offset, bytes] = plan.slots[buffer];
    if (!offset || !is_worth_pipelining(bytes)) continue;
    place.pipelined = {arena_.range(*offset, bytes), place.staging->buffer.range(place.offset, bytes),
                       &place.staging->mapping};
  }

  evict_for(arguments, std::ssize(plan.launches));
  // A short run starts on the device while it is still being recorded. A long run would gain little from
  // that, and could then not be cancelled.
  const bool is_short = plan.cost <= facts_.submission_cost;
  replays_.push_front({arguments, std::move(values), std::move(capacity), std::move(staged),
                       vk::Recording(device_, {.run_while_recording = is_short, .timestamps = timestamps_}),
                       static_cast<int64_t>(plan.launches.size()), staged_bytes});
  if (timestamps_) replays_.front().launches = plan.launches;
  return std::move(plan);
}

/// A new buffer invalidates all recordings. It is at least half as large again as the old one, so that a
/// rising size does not cause that in every run.
void ExecutionContext::grow(vk::Buffer& buffer, uint64_t bytes, vk::Memory memory) {
  const uint64_t before = buffer.size();
  if (bytes <= before) return;
  replays_.clear();
  buffer = {};
  counters_->context_bytes -= static_cast<int64_t>(before);
  const uint64_t ample = std::min(before + (before / 2), device_.capabilities().limits.allocation_bytes);
  buffer = vk::Buffer(device_, std::max(bytes, ample), memory);
  counters_->context_bytes += static_cast<int64_t>(buffer.size());
}

void ExecutionContext::grow(Staging& staging, uint64_t bytes) {
  if (bytes <= staging.buffer.size()) return;
  staging.mapping = {};
  grow(staging.buffer, bytes, staging.memory);
  staging.mapping = staging.buffer.map();
}

void ExecutionContext::stage_inputs(std::span<const Value* const> inputs,
                                    expr::DimensionValues& value) const {
  const Replay& replay = replays_.front();
  if (replay.capacity) replay.capacity->write_parameters(value, inputs_.mapping.bytes());
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (inputs[i] == nullptr) continue;
    const Staged& staged = replay.staged.at(replay.arguments.loaded->program.inputs[i]);
    if (staged.pipelined) {
      upload_in_pieces(device_, inputs[i]->bytes(), *staged.pipelined);
    } else {
      copy_in_parallel(inputs[i]->bytes(), inputs_.mapping.bytes().subspan(staged.offset));
    }
  }
  inputs_.mapping.flush();
  clear_overflow_flags();
}

vk::BufferRange ExecutionContext::staged_range(size_t buffer, const plan::RunPlan& plan) const {
  const Staged& staged = replays_.front().staged.at(buffer);
  return staged.staging->buffer.range(staged.offset, plan.slots[buffer].bytes);
}

vk::BufferRange ExecutionContext::range_of(size_t buffer, const plan::RunPlan& plan) const {
  const RunArguments& arguments = replays_.front().arguments;
  const auto& [offset, bytes] = plan.slots[buffer];
  if (offset) return arena_.range(*offset, bytes);
  if (const Weight& weight = arguments.loaded->weights[buffer]) return weight->range();
  const auto bound = arguments.bound.find(buffer);
  if (bound == arguments.bound.end()) return staged_range(buffer, plan);
  // A plan for larger sizes may expect more bytes than this run has bound.
  return bound->second.part(0, std::min<uint64_t>(bytes, bound->second.size()));
}

vk::BufferRange ExecutionContext::record_parameters() {
  Replay& replay = replays_.front();
  const uint64_t bytes = replay.capacity ? replay.capacity->parameter_bytes() : 0;
  if (bytes == 0) return {};
  if (reads_staged_inputs()) return inputs_.buffer.range(0, bytes);
  replay.recording.copy(inputs_.buffer.range(0, bytes), parameters_.range(0, bytes));
  return parameters_.range(0, bytes);
}

void ExecutionContext::record(const plan::RunPlan& plan) {
  Replay& replay = replays_.front();
  const LoadedProgram& loaded = *replay.arguments.loaded;
  const auto needs_copy = [&](size_t buffer) {
    return plan.slots[buffer].offset && !replay.staged.at(buffer).pipelined;
  };
  for (const size_t input : loaded.program.inputs) {
    if (needs_copy(input)) replay.recording.copy(staged_range(input, plan), range_of(input, plan));
  }
  const vk::BufferRange parameters = record_parameters();
  for (const plan::Launch& launch : plan.launches) {
    std::vector<vk::Binding> bindings;
    for (const size_t buffer : launch.dispatch->buffers) {
      add_bindings(range_of(buffer, plan), loaded.program.buffers[buffer].bindings,
                   facts_.limits.bytes_per_binding(), bindings);
    }
    if (const std::optional<size_t> check = launch.dispatch->overflow_check)
      bindings.push_back(
          vk::write(overflow_flags_.buffer.range(overflow_flag_offset(*check), sizeof(uint32_t))));
    replay.recording.dispatch(
        {.pipeline = loaded.pipelines[launch.dispatch->shader],
         .buffers = std::move(bindings),
         .parameters = replay.capacity ? parameters.part(replay.capacity->offset_of(*launch.dispatch),
                                                         plan::parameter_bytes_of(*launch.dispatch))
                                       : vk::BufferRange(),
         .push = replay.capacity ? std::span<const std::byte>() : std::as_bytes(std::span(launch.parameters)),
         .groups = launch.grid,
         .cost = launch.cost,
         .label = launch.dispatch->label});
  }
  for (const size_t result : std::set(loaded.program.results.begin(), loaded.program.results.end())) {
    if (needs_copy(result)) replay.recording.copy(range_of(result, plan), staged_range(result, plan));
  }
  for (const auto& [result, destination] : replay.arguments.copies) {
    const uint64_t bytes = std::min<uint64_t>(plan.slots[result].bytes, destination.size());
    replay.recording.copy(range_of(result, plan).part(0, bytes), destination.part(0, bytes));
  }
  ++counters_->recordings;
}

}  // namespace pumice::runtime
