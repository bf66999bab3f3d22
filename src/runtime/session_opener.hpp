// How the command line, the C API and the Python package open a session.
#pragma once

#include "onnx/model.hpp"
#include "runtime/kernel_timing.hpp"
#include "support/cancellation.hpp"

namespace pumice::onnx {
struct Segment;
}

namespace pumice::runtime {

inline constexpr std::string_view kReferenceDevice = "reference";

/// What the options ask for, or else the environment. No device stands for the evaluator.
std::optional<vk::Device> device_for(const SessionOptions& options);
/// The same, but a compiled file's options come before the environment, and its nodes to keep are added.
onnx::CompileOptions compile_options(const SessionOptions& options, const onnx::Model& model);

/// Told what a long load is doing, and how much of that is done; `total` is 0 where nothing is counted.
/// An empty task ends it. Several threads may call it at once.
using Progress = std::function<void(std::string_view task, size_t done, size_t total)>;

/// A segment for a device, as a run has just lowered it.
struct LoweredSegment {
  const onnx::Segment& segment;
  /// Names where it begins, alike in every session of the model.
  std::string place;
  std::vector<int64_t> symbol_values;
  bool ends_the_model;
};

/// Makes a run report the model's segments, so that they can be compiled ahead of time.
struct Discovery {
  /// Of the device that they are for, which need not be the session's.
  bool has_float64;
  std::function<void(const LoweredSegment&)> on_segment;
};

struct Hooks {
  /// See `target::DumpObserver`.
  std::function<void(std::string_view stage, const std::string& result)> observer{};
  Progress progress{};
  /// If set, every dispatch is timed.
  TimingObserver on_timings{};
  /// Takes the place of the tuning in the cache.
  std::shared_ptr<const schedule::Tuning> tuning{};
  std::optional<Discovery> discovery{};
  /// Leaves all lowering to the first run, since the shapes in a branch that is never taken need not fit.
  bool may_never_run = false;
  /// Can end the compile of a model whose shapes are fixed. The session does not keep it.
  IsCancelled is_cancelled{};
};

struct Keeping;
struct SamplerForm;

struct SessionOpener {
  static Session open(onnx::Model model, const SessionOptions& options, const Hooks& hooks = {});
  /// Like `Session::run_bound`, and waits. It also leaves out the outputs that it keeps.
  static std::vector<Value> run_keeping(Session& session, const Feeds& feeds, const DeviceBindings& bindings,
                                        Keeping& keeping, const RunOptions& options);
  /// Like `Session::run` with a state, but returns once the work is submitted, with the state as if it had
  /// succeeded. See `Keeping::is_unpadded`. If `get` throws OverflowError, the state is
  /// spoilt, and the caller starts over.
  static PendingRun start_unpadded(Session& session, const Feeds& feeds, RunState& state,
                                   const RunOptions& options = {});
  /// See token_sampler.hpp. It is on the device of `decoder`.
  static Session open_sampler(const Session& decoder, const SamplerForm& form);
};

}  // namespace pumice::runtime
