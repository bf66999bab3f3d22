// One run of a model: its segments on the device, and between them the operators that need the host.
#pragma once

#include "runtime/segment_launcher.hpp"

namespace pumice::runtime {

class Interpreter {
 public:
  /// All four must outlive this object.
  Interpreter(Lowerings& lowerings, const DeviceBindings& bindings, Keeping& keeping,
              const RunOptions& options);

  /// Runs the scope's graph from this node on, and puts its results into the scope. If the last segment is on
  /// the device, it is returned, and holds those of its results that go to the host.
  ///
  /// A segment that overflows float16 is widened and run again. With `returns_early`, the last segment is
  /// returned while it still runs, and the caller must check it for overflows.
  std::optional<SegmentRun> run(onnx::Scope& scope, bool returns_early = false, size_t first_node = 0);
  /// To be called after `run`; see `OutputPlaces::finish`.
  std::optional<vk::Submission> place_outputs(const onnx::Scope& scope) { return places_.finish(scope); }
  /// Waits for a segment, and throws ArgumentError if the data failed a check.
  void finish(const SegmentRun& run);
  /// An output of the model, in memory that nothing else refers to. `last` is what `run` returned.
  Value result(const onnx::Scope& scope, const std::optional<SegmentRun>& last, const std::string& name);

  [[nodiscard]] const RunCounts& counts() const { return log_.counts; }

 private:
  /// A graph that is being run.
  struct Frame {
    onnx::Scope& scope;
    /// The outputs that may grow in place, if they continue an input.
    const Appendable& appendable;
    /// The node whose subgraph this is. Null for the main graph.
    const onnx::Node* owner;
    /// See `run`.
    bool returns_early = false;
  };

  /// Returns the last segment of the main graph, if that is on the device.
  std::optional<SegmentRun> run_graph(const Frame& frame, size_t first_node);
  /// Returns nothing if the node at `position` must run on the host.
  std::optional<LaunchedSegment> run_segment(const Frame& frame, size_t position);
  /// Puts a segment's results into the scope. Those that go to the host are left out unless `takes_all`.
  void take_results(const LaunchedSegment& launched, onnx::Scope& scope, bool takes_all);
  void wait_for(const SegmentRun& run);
  Value host_result(const SegmentRun& run, size_t position);

  [[nodiscard]] bool needs_host(const onnx::Node& node, const onnx::Scope& scope) const;
  void run_on_host(const onnx::Node& node, onnx::Scope& scope);
  onnx::Operands run_subgraph(const onnx::Graph& graph, onnx::Operands inputs, size_t carried,
                              const onnx::Scope& outer);

  Lowerings& lowerings_;
  const RunOptions& options_;
  RunLog log_;
  Transfers transfers_;
  OutputPlaces places_;
  SegmentLauncher launcher_;
};

}  // namespace pumice::runtime
