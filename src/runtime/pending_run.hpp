// What a PendingRun holds while the last segment of its run is on the device.
#pragma once

#include "runtime/engine.hpp"
#include "runtime/interpreter.hpp"

namespace pumice {
namespace runtime {

/// What a run does if its last segment overflows float16.
enum class Recovery : uint8_t {
  /// It waits for the segment, and runs it again before it returns.
  at_once,
  /// `PendingRun::get` runs it again. For a run whose inputs and outputs are all on the host.
  in_get,
  /// Later work may have used the outputs already, so `get` throws OverflowError. The session is widened so
  /// far
  /// that the same run then succeeds.
  by_user,
  /// The same for a caller that tries again by itself, so the session is widened by as little as may do.
  by_caller_in_steps,
};

}  // namespace runtime

struct PendingRun::State {
  State(std::shared_ptr<runtime::Engine> owner, onnx::Scope values, runtime::Recovery how)
      : engine(std::move(owner)), scope(std::move(values)), recovery(how) {}
  State(const State&) = delete;
  State& operator=(const State&) = delete;
  ~State();

  /// Waits and returns the outputs.
  std::vector<Value> finish();

  std::shared_ptr<runtime::Engine> engine;
  /// Once the run has been started it lacks the feeds, whose memory is the caller's.
  onnx::Scope scope;
  runtime::Recovery recovery;
  std::optional<runtime::SegmentRun> last_segment;
  std::optional<vk::Submission> bound_outputs;
  /// Each is at hand already, or the name of a result of the last segment.
  std::vector<std::variant<Value, std::string>> outputs;

 private:
  /// Waits for the last segment. If that has overflowed, widens the session and returns the first kernel's
  /// nodes.
  std::optional<std::vector<std::string>> widen_if_overflowed();

  bool is_checked_ = false;
};

}  // namespace pumice
