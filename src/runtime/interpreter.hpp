// One run of a model: its segments on the device, and between them the operators that need the host.
#pragma once

#include <set>

#include "runtime/lowerings.hpp"

namespace pumice::runtime {

/// A segment that has been submitted or evaluated.
class SegmentRun {
 public:
  SegmentRun(std::shared_ptr<const Lowering> lowering, GpuRun run)
      : lowering_(std::move(lowering)), run_(std::move(run)) {}
  SegmentRun(std::shared_ptr<const Lowering> lowering, std::vector<Value> results)
      : lowering_(std::move(lowering)), evaluated_(std::move(results)) {}

  [[nodiscard]] const onnx::Segment& segment() const { return lowering_->segment; }
  [[nodiscard]] bool is_on_device() const { return run_.has_value(); }
  [[nodiscard]] bool done() const { return !run_ || run_->done(); }
  /// Waits, and throws ArgumentError if the data failed a check.
  void finish() const;
  [[nodiscard]] std::optional<size_t> position_of(const std::string& output) const;
  /// A result from the device is in new memory each time.
  [[nodiscard]] Value result(size_t position) const {
    return run_ ? run_->finish().result(position) : evaluated_[position];
  }

 private:
  std::shared_ptr<const Lowering> lowering_;
  std::optional<GpuRun> run_;
  std::vector<Value> evaluated_;
};

struct RunCounts {
  int64_t dispatches = 0;
  int64_t host_ops = 0;
};

class Interpreter {
 public:
  /// Both must outlive this. `bound_outputs` are written in place where a segment computes them.
  Interpreter(Lowerings& lowerings, const std::map<std::string, DeviceValue>& bound_outputs)
      : lowerings_(lowerings), bound_outputs_(bound_outputs) {}

  /// Runs the scope's graph and puts its results there. If the last segment is on the device, it is returned
  /// while it still runs, and its results are not in the scope.
  std::optional<SegmentRun> run(onnx::Scope& scope);
  /// After `run`: writes the bound outputs that no segment did, and returns that work if there is any.
  std::optional<vk::Submission> write_bound_outputs(const onnx::Scope& scope);

  /// May share memory with a feed or the model.
  [[nodiscard]] Value on_host(const onnx::Scope& scope, const std::string& name) const;
  [[nodiscard]] const RunCounts& counts() const { return counts_; }

 private:
  [[nodiscard]] bool needs_host(const onnx::Node& node, const onnx::Scope& scope) const;
  void run_on_host(const onnx::Node& node, onnx::Scope& scope);
  std::vector<Value> run_subgraph(const onnx::Graph& graph, std::vector<Value> inputs,
                                  const onnx::Scope& outer);

  [[nodiscard]] Value input_on_host(const onnx::SegmentInput& input, const onnx::Scope& scope) const;
  SegmentRun evaluate(const BoundLowering& bound, const onnx::Scope& scope);
  SegmentRun submit(const BoundLowering& bound, const onnx::Scope& scope);
  void bind_outputs(const BoundLowering& bound, RunArguments& arguments);
  void take_results(const SegmentRun& run, onnx::Scope& scope) const;

  Lowerings& lowerings_;
  const std::map<std::string, DeviceValue>& bound_outputs_;
  std::set<std::string> written_in_place_;
  RunCounts counts_;
};

}  // namespace pumice::runtime
