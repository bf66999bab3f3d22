#include "runtime/execution_context.hpp"

#include <algorithm>

#include "expr/walk.hpp"
#include "support/element_type.hpp"
#include "support/format.hpp"
#include "support/thread_group.hpp"

namespace pumice::runtime {
namespace {

// These bound the memory of a session that sees ever new shapes. A model may have many programs.
constexpr ptrdiff_t kMostReplaysOfAProgram = 32;
constexpr size_t kMostReplays = 256;

/// A shader writes a result of up to this size to the host's memory sooner than a barrier and a copy would.
constexpr int64_t kMostDirectResultBytes = 16 << 10;

bool shares_host_memory(const vk::Capabilities& device) {
  return device.features.unified_memory && device.kind != vk::DeviceKind::discrete;
}

/// The first buffer is the written one. A part beyond the end is never reached, but must be bound to
/// something.
void add_bindings(const vk::BufferRange& whole, int parts, uint64_t part_bytes,
                  std::vector<vk::Binding>& bindings) {
  const bool is_written = bindings.empty();
  for (int part = 0; part < parts; ++part) {
    const uint64_t offset = part * part_bytes < whole.size() ? part * part_bytes : 0;
    bindings.push_back({whole.part(offset, std::min(part_bytes, whole.size() - offset)), is_written});
  }
}

}  // namespace

ExecutionContext::ExecutionContext(vk::Device device, const codegen::Target& target,
                                   std::shared_ptr<Counters> counters, bool timestamps)
    : device_(std::move(device)),
      target_(target),
      counters_(std::move(counters)),
      timestamps_(timestamps),
      inputs_{device_.capabilities().features.mappable_memory && !shares_host_memory(device_.capabilities())
                  ? vk::Memory::upload
                  : vk::Memory::host} {}

ExecutionContext::~ExecutionContext() {
  counters_->context_bytes -=
      static_cast<int64_t>(arena_.size() + inputs_.buffer.size() + results_.buffer.size());
}

vk::Submission ExecutionContext::start(const RunArguments& arguments, std::span<const Value* const> inputs) {
  if (recall(arguments)) {
    stage_inputs(inputs);
  } else {
    const plan::RunPlan plan = prepare(arguments);
    // The inputs come first, because the GPU starts on the first commands while the rest are recorded.
    stage_inputs(inputs);
    record(plan);
  }

  return replays_.front().recording.submit();
}

Value ExecutionContext::result(size_t position) const {
  const Replay& replay = replays_.front();
  const plan::Program& program = replay.arguments.loaded->program;
  const ElementType type = program.buffers[program.results[position]].tensor.type();
  const auto& [staging, offset, shape] = replay.staged.at(program.results[position]);
  staging->mapping.invalidate();
  return Value::copy_of(type, shape,
                        staging->mapping.bytes().subspan(offset, byte_count(type, element_count(shape))));
}

std::vector<KernelTiming> ExecutionContext::timings() const {
  const Replay& replay = replays_.front();
  expr::DimensionValues value(replay.arguments.symbol_values);
  std::vector<KernelTiming> timings;
  for (const vk::Timing& time : replay.recording.timings()) {
    const plan::Launch& launch = replay.launches.at(timings.size());
    const plan::Dispatch& dispatch = *launch.dispatch;
    const auto& [kind, sizes, schedule] = dispatch.summary;
    timings.push_back({text("{} {} {}", kind, ir::evaluate(sizes, replay.arguments.symbol_values), schedule),
                       dispatch.nodes, launch.wave, time.start_microseconds, time.microseconds,
                       launch.operations, launch.bytes});
    if (const auto& tiling = dispatch.tiling) {
      codegen::Workload workload{tiling->kernel};
      std::ranges::transform(tiling->size.all(), workload.size.begin(), std::ref(value));
      timings.back().tiled = {workload, tiling->tile, tiling->legal_tiles};
    }
  }
  return timings;
}

bool ExecutionContext::recall(const RunArguments& arguments) {
  const auto found = std::ranges::find(replays_, arguments, &Replay::arguments);
  if (found == replays_.end()) return false;
  replays_.splice(replays_.begin(), replays_, found);
  return true;
}

void ExecutionContext::make_room_for(const RunArguments& arguments) {
  ptrdiff_t seen = 0;
  replays_.remove_if([&](const Replay& replay) {
    return replay.arguments.loaded == arguments.loaded && ++seen == kMostReplaysOfAProgram;
  });
  if (replays_.size() == kMostReplays) replays_.pop_back();
}

/// The inputs and results that shaders use where the host does, with no copy between.
std::set<size_t> ExecutionContext::used_in_staging(const RunArguments& arguments) const {
  const plan::Program& program = arguments.loaded->program;
  const bool is_shared = shares_host_memory(device_.capabilities());
  std::set<size_t> buffers;
  if (is_shared || inputs_.memory == vk::Memory::upload)
    buffers.insert(program.inputs.begin(), program.inputs.end());
  for (const size_t result : program.results) {
    const plan::Buffer& buffer = program.buffers[result];
    if (is_shared || (buffer.is_only_written &&
                      expr::evaluate(buffer.bytes, arguments.symbol_values) <= kMostDirectResultBytes))
      buffers.insert(result);
  }
  return buffers;
}

plan::RunPlan ExecutionContext::prepare(const RunArguments& arguments) {
  const plan::Program& program = arguments.loaded->program;
  std::set<size_t> elsewhere = used_in_staging(arguments);
  for (const auto& [buffer, range] : arguments.bound) elsewhere.insert(buffer);
  plan::RunPlan plan = plan::plan_run(program, arguments.symbol_values, target_, elsewhere);
  grow(arena_, plan.arena_bytes, vk::Memory::device);

  std::map<size_t, Staged> staged;
  const int64_t alignment = std::max<int64_t>(target_.binding_alignment, 64);
  for (const auto& [staging, buffers] :
       {std::pair(&inputs_, &program.inputs), std::pair(&results_, &program.results)}) {
    uint64_t bytes = 0;
    for (const size_t buffer : *buffers) {
      if (arguments.bound.contains(buffer) || staged.contains(buffer)) continue;
      staged.emplace(buffer,
                     Staged{staging, bytes,
                            ir::evaluate(program.buffers[buffer].tensor.shape(), arguments.symbol_values)});
      bytes += (plan.slots[buffer].bytes + alignment - 1) / alignment * alignment;
    }
    grow(*staging, bytes);
  }

  make_room_for(arguments);
  replays_.push_front({arguments, std::move(staged),
                       vk::Recording(device_, {.run_while_recording = true, .timestamps = timestamps_}),
                       static_cast<int64_t>(plan.launches.size())});
  if (timestamps_) replays_.front().launches = plan.launches;
  return plan;
}

/// Growing by half at least keeps a rising size from discarding the recordings at every step.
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

void ExecutionContext::stage_inputs(std::span<const Value* const> inputs) const {
  const Replay& replay = replays_.front();
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (inputs[i] == nullptr) continue;
    const uint64_t offset = replay.staged.at(replay.arguments.loaded->program.inputs[i]).offset;
    copy_in_parallel(inputs[i]->bytes(), inputs_.mapping.bytes().subspan(offset));
  }
  inputs_.mapping.flush();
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
  return bound != arguments.bound.end() ? bound->second.part(0, bytes) : staged_range(buffer, plan);
}

void ExecutionContext::record(const plan::RunPlan& plan) {
  Replay& replay = replays_.front();
  const LoadedProgram& loaded = *replay.arguments.loaded;
  const auto needs_copy = [&](size_t buffer) { return plan.slots[buffer].offset.has_value(); };
  for (const size_t input : loaded.program.inputs) {
    if (needs_copy(input)) replay.recording.copy(staged_range(input, plan), range_of(input, plan));
  }
  for (const plan::Launch& launch : plan.launches) {
    std::vector<vk::Binding> bindings;
    for (const size_t buffer : launch.dispatch->buffers) {
      add_bindings(range_of(buffer, plan), loaded.program.buffers[buffer].parts, target_.part_bytes(),
                   bindings);
    }
    replay.recording.dispatch(
        {.pipeline = loaded.pipelines[launch.dispatch->shader],
         .buffers = std::move(bindings),
         .push = std::as_bytes(std::span(launch.parameters)),
         .groups = launch.grid,
         .cost = static_cast<double>(launch.operations) + static_cast<double>(launch.bytes),
         .label = launch.dispatch->label});
  }
  for (const size_t result : std::set(loaded.program.results.begin(), loaded.program.results.end())) {
    if (needs_copy(result)) replay.recording.copy(range_of(result, plan), staged_range(result, plan));
  }
  for (const auto& [result, destination] : replay.arguments.copies) {
    replay.recording.copy(range_of(result, plan), destination.part(0, plan.slots[result].bytes));
  }
  ++counters_->recordings;
}

}  // namespace pumice::runtime
