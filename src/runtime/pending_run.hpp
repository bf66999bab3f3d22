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
  /// Later work may have used the outputs already, so `get` throws OverflowError. The session then keeps
  /// enough nodes in float32 that the same run succeeds.
  by_user,
  /// Like `by_user`, for a caller that retries until the run succeeds. So each attempt keeps only a few more
  /// nodes in float32.
  by_caller_in_steps,
};

struct StartedRun {
  StartedRun(std::shared_ptr<Engine> owner, onnx::Scope values, Recovery how)
      : engine(std::move(owner)), scope(std::move(values)), recovery(how) {}
  StartedRun(const StartedRun&) = delete;
  StartedRun& operator=(const StartedRun&) = delete;
  ~StartedRun();

  /// Waits and returns the outputs.
  std::vector<Value> finish();

  std::shared_ptr<Engine> engine;
  /// The feeds are removed from the scope once the run has been started, because the caller may then free
  /// them.
  onnx::Scope scope;
  Recovery recovery;
  std::optional<SegmentRun> last_segment;
  std::optional<vk::Submission> bound_outputs;
  /// For each output, its value if that is known already, and otherwise its name among the last segment's
  /// results.
  std::vector<std::variant<Value, std::string>> outputs;

 private:
  /// Waits for the last segment. If that has overflowed, widens the session and returns the first kernel's
  /// nodes.
  std::optional<std::vector<std::string>> widen_if_overflowed();

  bool is_checked_ = false;
};

}  // namespace runtime

/// A class that is nested in an exported one is exported too, so this has no functions of its own.
struct PendingRun::State : runtime::StartedRun {
  using StartedRun::StartedRun;
};

}  // namespace pumice
