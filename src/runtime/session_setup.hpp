// What a session is opened with: its device, its options for the compiler, and the hooks of a front end.
#pragma once

#include "onnx/model.hpp"
#include "runtime/kernel_timing.hpp"
#include "support/cancellation.hpp"

namespace pumice::onnx {
struct Segment;
}

namespace pumice::runtime {

inline constexpr std::string_view kReferenceDevice = "reference";

/// Opens the device that the options name, or else the one that the environment names. Returns nothing for
/// the reference evaluator.
std::optional<vk::Device> device_for(const SessionOptions& options);
/// The precision comes from the options, or else from a compiled file, or else from the environment. The
/// nodes to keep in float32 are those of the options and of the file together.
onnx::CompileOptions compile_options(const SessionOptions& options, const onnx::Model& model);

/// Told what a long load is doing, and how much of that is done; `total` is 0 where nothing is counted.
/// An empty task ends it. Several threads may call it at once.
using Progress = std::function<void(std::string_view task, size_t done, size_t total)>;

/// A segment for a device, as a run has just lowered it.
struct LoweredSegment {
  const onnx::Segment& segment;
  /// A name for the segment's start, which is the same in every session of the model.
  std::string place;
  std::vector<int64_t> symbol_values;
  bool ends_the_model;
};

/// Makes a run report the model's segments, so that they can be compiled ahead of time.
struct Discovery {
  /// Whether the device that the segments are compiled for has float64. That need not be the session's
  /// device.
  bool has_float64;
  std::function<void(const LoweredSegment&)> on_segment;
};

struct Hooks {
  /// See `target::DumpObserver`.
  std::function<void(std::string_view stage, const std::string& result)> observer{};
  Progress progress{};
  /// If set, every dispatch is timed.
  TimingObserver on_timings{};
  /// If set, the host's work in a run on a device is timed.
  HostObserver on_host_timing{};
  /// Takes the place of the tuning in the cache.
  std::shared_ptr<const schedule::Tuning> tuning{};
  std::optional<Discovery> discovery{};
  /// Leaves all lowering to the first run, since the shapes in a branch that is never taken need not fit.
  bool may_never_run = false;
  /// Can end the compile of a model whose shapes are fixed. The session does not keep it.
  IsCancelled is_cancelled{};
};

}  // namespace pumice::runtime
