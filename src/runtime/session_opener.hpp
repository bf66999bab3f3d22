// How the command line, the C API and the Python package open a session.
#pragma once

#include "onnx/model.hpp"
#include "runtime/kernel_timing.hpp"

namespace pumice::runtime {

inline constexpr std::string_view kReferenceDevice = "reference";

/// What the options ask for, or else the environment. No device stands for the evaluator.
std::optional<vk::Device> device_for(const SessionOptions& options);
Precision precision_of(const SessionOptions& options);
/// From "model" or "fp16". Throws ArgumentError.
Precision precision_named(std::string_view name);

/// Told what a long load is doing, and how much of that is done; `total` is 0 where nothing is counted.
/// An empty task ends it. Several threads may call it at once.
using Progress = std::function<void(std::string_view task, size_t done, size_t total)>;

struct Hooks {
  /// See `passes::Observer`.
  std::function<void(std::string_view stage, const std::string& result)> observer{};
  Progress progress{};
  /// If set, every dispatch is timed.
  TimingObserver on_timings{};
  /// Takes the place of the tuning in the cache.
  std::shared_ptr<const codegen::Tuning> tuning{};
};

struct Keeping;
struct SamplerForm;

struct SessionOpener {
  static Session open(onnx::Model model, const SessionOptions& options, const Hooks& hooks = {});
  /// Like `Session::run_bound`, and waits. It also leaves out the outputs that it keeps.
  static std::vector<Value> run_keeping(Session& session, const Feeds& feeds, const DeviceBindings& bindings,
                                        Keeping& keeping, const RunOptions& options);
  /// Like `Session::run` with a state, but returns once the work is submitted, with the state as if it had
  /// succeeded. See `Keeping::is_unpadded`.
  static PendingRun start_unpadded(Session& session, const Feeds& feeds, RunState& state);
  /// See token_sampler.hpp. It is on the device of `decoder`.
  static Session open_sampler(const Session& decoder, const SamplerForm& form);
};

}  // namespace pumice::runtime
