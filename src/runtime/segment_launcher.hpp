// Starts one segment: gives each of its inputs and outputs a place, and submits or evaluates it.
#pragma once

#include "runtime/output_places.hpp"
#include "runtime/segment_run.hpp"

namespace pumice::runtime {

struct LaunchedSegment {
  SegmentRun run;
  /// The outputs that stay on the device, by position in the segment's graph.
  std::map<size_t, DeviceTensor> on_device{};
};

class SegmentLauncher {
 public:
  /// All five must outlive this object.
  SegmentLauncher(Lowerings& lowerings, Transfers& transfers, OutputPlaces& places, RunLog& log,
                  const RunOptions& options)
      : lowerings_(lowerings), transfers_(transfers), places_(places), log_(log), options_(options) {}

  /// Does not wait for the device.
  LaunchedSegment launch(const BoundLowering& bound, const onnx::Scope& scope);
  /// Called as each subgraph starts, so that random operators draw other numbers in it.
  void count_iteration() { ++iterations_; }

 private:
  /// What is gathered for one submission.
  struct Binding {
    const BoundLowering& bound;
    const onnx::Scope& scope;
    RunArguments arguments;
    std::map<size_t, DeviceTensor> outputs{};
    /// Keeps the pool from handing out these buffers before the segment is submitted. Whatever writes them
    /// later is ordered after it.
    std::vector<DeviceTensor> held{};

    vk::BufferRange hold(const DeviceTensor& tensor);
    void bind_input(size_t input, const DeviceTensor& tensor);
    /// The shape of one of the program's inputs in this run. For a KV cache that is its capacity.
    [[nodiscard]] std::vector<int64_t> input_shape(size_t input) const;
    [[nodiscard]] int64_t length_after(const passes::Continuation& continuation) const;
    [[nodiscard]] Lifetime cache_lifetime() const {
      return scope.is_main() ? Lifetime::unlimited : Lifetime::run;
    }
  };

  SegmentRun evaluate(const BoundLowering& bound, const onnx::Scope& scope);
  Value input_on_host(const onnx::SegmentInput& input, const onnx::Scope& scope);
  void bind_caches(Binding& binding);
  void bind_deferred_writes(Binding& binding, const passes::DeferredWrites& writes);
  DeviceTensor past_of(const Binding& binding, const passes::Continuation& continuation);
  /// Binds the cache's input and its output to the memory of `present`.
  void bind_present(Binding& binding, const passes::Continuation& continuation, const DeviceTensor& present);
  /// Returns the values of the inputs that pass through staging memory.
  onnx::OptionalValues bind_inputs(Binding& binding);
  void bind_model_outputs(Binding& binding);
  void bind_temporaries(Binding& binding);
  [[nodiscard]] bool is_next_read_on_host(size_t output, const onnx::Segment& segment,
                                          const onnx::Scope& scope) const;

  Lowerings& lowerings_;
  Transfers& transfers_;
  OutputPlaces& places_;
  RunLog& log_;
  const RunOptions& options_;
  uint32_t iterations_ = 0;
};

}  // namespace pumice::runtime
