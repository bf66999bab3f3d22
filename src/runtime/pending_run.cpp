#include "runtime/pending_run.hpp"

#include "onnx/check.hpp"
#include "support/fail.hpp"
#include "support/os.hpp"

namespace pumice {

using runtime::Recovery;

// A caller with bound outputs may never call `get`. An overflow is noticed here too, so that at least its
// later runs give right values.
runtime::StartedRun::~StartedRun() {
  try {
    if (bound_outputs) bound_outputs->wait();
    if (recovery == Recovery::by_user && !os::is_forked_child()) widen_if_overflowed();
  } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): the result is dropped.
  }
}

std::optional<std::vector<std::string>> runtime::StartedRun::widen_if_overflowed() {
  if (!last_segment || recovery == Recovery::at_once || std::exchange(is_checked_, true)) return std::nullopt;
  const std::vector<size_t> overflows = last_segment->overflows();
  if (overflows.empty()) return std::nullopt;
  const runtime::Lowering& lowering = last_segment->lowering();
  using enum runtime::Widening;
  engine->lowerings.widen(lowering, overflows, recovery == Recovery::by_user ? downstream : same_kernels);
  return lowering.loaded->program.overflow_checks[overflows.front()].nodes;
}

std::vector<Value> runtime::StartedRun::finish() {
  if (bound_outputs) bound_outputs->wait();
  const DeviceBindings no_bindings;
  runtime::Keeping nothing;
  const RunOptions no_options;
  runtime::Interpreter interpreter(engine->lowerings, no_bindings, nothing, no_options);
  if (const auto nodes = widen_if_overflowed()) {
    if (recovery != Recovery::in_get) {
      fail<OverflowError>(
          "a value outgrew float16 at the {}, so this run's outputs are wrong; the session keeps it in "
          "float32 "
          "from now on, so run it again",
          onnx::describe_nodes(*nodes));
    }
    last_segment.value().restore_inputs(scope);
    const size_t first_node = last_segment.value().lowering().start.node;
    last_segment.reset();
    if (std::optional<runtime::SegmentRun> again = interpreter.run(scope, false, first_node))
      last_segment.emplace(std::move(*again));
  }
  if (last_segment) interpreter.finish(*last_segment);
  std::vector<Value> values;
  for (const auto& output : outputs) {
    const auto* name = std::get_if<std::string>(&output);
    values.push_back(name != nullptr ? interpreter.result(scope, last_segment, *name)
                                     : std::get<Value>(output));
  }
  return values;
}

PendingRun::PendingRun(std::unique_ptr<State> state) : state_(std::move(state)) {}
PendingRun::PendingRun(PendingRun&&) noexcept = default;
PendingRun& PendingRun::operator=(PendingRun&&) noexcept = default;
PendingRun::~PendingRun() = default;

bool PendingRun::ready() const {
  return !state_ || ((!state_->last_segment || state_->last_segment->done()) &&
                     (!state_->bound_outputs || state_->bound_outputs->done()));
}

std::vector<Value> PendingRun::get() {
  if (!state_) fail<ArgumentError>("this run's outputs were taken already; call get() once and keep them");
  return std::exchange(state_, nullptr)->finish();
}

}  // namespace pumice
