#include "runtime/execution_context.hpp"

#include <algorithm>

#include "support/bytes.hpp"
#include "support/element_type.hpp"

namespace pumice::runtime {
namespace {

// These bound the memory of a session that sees ever new shapes. A model may have many programs.
constexpr ptrdiff_t kMostReplaysOfAProgram = 32;
constexpr size_t kMostReplays = 256;

std::set<size_t> inputs_and_results(const plan::Program& program) {
  std::set<size_t> buffers(program.inputs.begin(), program.inputs.end());
  buffers.insert(program.results.begin(), program.results.end());
  return buffers;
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
      works_in_staging_(device_.capabilities().features.unified_memory &&
                        device_.capabilities().kind != vk::DeviceKind::discrete) {}

ExecutionContext::~ExecutionContext() {
  counters_->context_bytes -= static_cast<int64_t>(arena_.size() + staging_.size());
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
  const auto& [offset, shape] = replay.staged.at(program.results[position]);
  mapping_.invalidate();
  return Value::copy_of(type, shape,
                        mapping_.bytes().subspan(offset, byte_count(type, element_count(shape))));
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

plan::RunPlan ExecutionContext::prepare(const RunArguments& arguments) {
  const plan::Program& program = arguments.loaded->program;
  std::set<size_t> elsewhere = works_in_staging_ ? inputs_and_results(program) : std::set<size_t>();
  for (const auto& [buffer, range] : arguments.bound) elsewhere.insert(buffer);
  plan::RunPlan plan = plan::plan_run(program, arguments.symbol_values, target_, elsewhere);

  std::map<size_t, Staged> staged;
  uint64_t staging_bytes = 0;
  for (const size_t buffer : inputs_and_results(program)) {
    if (arguments.bound.contains(buffer)) continue;
    staged.emplace(buffer, Staged{staging_bytes, ir::evaluate(program.buffers[buffer].tensor.shape(),
                                                              arguments.symbol_values)});
    const int64_t alignment = std::max<int64_t>(target_.binding_alignment, 64);
    staging_bytes += (plan.slots[buffer].bytes + alignment - 1) / alignment * alignment;
  }
  grow(arena_, plan.arena_bytes, vk::Memory::device);
  grow(staging_, staging_bytes, vk::Memory::host);
  if (staging_.size() > 0) mapping_ = staging_.map();

  make_room_for(arguments);
  replays_.push_front({arguments, std::move(staged),
                       vk::Recording(device_, {.run_while_recording = true, .timestamps = timestamps_}),
                       static_cast<int64_t>(plan.launches.size())});
  return plan;
}

/// Growing by half at least keeps a rising size from discarding the recordings at every step.
void ExecutionContext::grow(vk::Buffer& buffer, uint64_t bytes, vk::Memory memory) {
  const uint64_t before = buffer.size();
  if (bytes <= before) return;
  replays_.clear();
  mapping_ = {};
  buffer = {};
  counters_->context_bytes -= static_cast<int64_t>(before);
  const uint64_t ample = std::min(before + (before / 2), device_.capabilities().limits.allocation_bytes);
  buffer = vk::Buffer(device_, std::max(bytes, ample), memory);
  counters_->context_bytes += static_cast<int64_t>(buffer.size());
}

void ExecutionContext::stage_inputs(std::span<const Value* const> inputs) const {
  const Replay& replay = replays_.front();
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (inputs[i] == nullptr) continue;
    const uint64_t offset = replay.staged.at(replay.arguments.loaded->program.inputs[i]).offset;
    copy_bytes(inputs[i]->bytes(), mapping_.bytes().subspan(offset));
  }
  mapping_.flush();
}

vk::BufferRange ExecutionContext::staged_range(size_t buffer, const plan::RunPlan& plan) const {
  return staging_.range(replays_.front().staged.at(buffer).offset, plan.slots[buffer].bytes);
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
    replay.recording.dispatch({.pipeline = loaded.pipelines[launch.dispatch->shader],
                               .buffers = std::move(bindings),
                               .push = std::as_bytes(std::span(launch.parameters)),
                               .groups = launch.grid,
                               .cost = launch.work,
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
