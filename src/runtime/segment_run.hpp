#pragma once

#include "runtime/lowerings.hpp"

namespace pumice::runtime {

/// A segment that has been submitted to the device, or that the evaluator has computed.
class SegmentRun {
 public:
  SegmentRun(std::shared_ptr<const Lowering> lowering, GpuRun run)
      : lowering_(std::move(lowering)), run_(std::move(run)) {}
  SegmentRun(std::shared_ptr<const Lowering> lowering, std::vector<Value> results)
      : lowering_(std::move(lowering)), evaluated_(std::move(results)) {}

  [[nodiscard]] const onnx::Segment& segment() const { return lowering_->segment; }
  [[nodiscard]] const Lowering& lowering() const { return *lowering_; }
  [[nodiscard]] bool is_on_device() const { return run_.has_value(); }
  [[nodiscard]] bool done() const { return !run_ || run_->done(); }
  void wait() const {
    if (run_) (void)run_->finish();
    has_waited_ = true;
  }
  [[nodiscard]] bool has_waited() const { return has_waited_; }
  /// Waits, and throws ArgumentError if the data failed a check.
  void finish() const;
  /// The first of the model's checks that the data failed, if any. Waits if there are checks.
  [[nodiscard]] const ir::DataCheck* failed_check() const;
  /// Whether the data broke an assumption of `passes::with_appends`. Waits if the program has made any.
  [[nodiscard]] bool broke_an_assumption() const;
  /// The positions in `Program::overflow_checks` of those that failed. Waits if the program has any such
  /// check.
  [[nodiscard]] std::vector<size_t> overflows() const;
  /// Puts the inputs that came from the host back into the scope, from staging memory.
  void restore_inputs(onnx::Scope& scope) const;
  [[nodiscard]] std::optional<size_t> position_of(const std::string& output) const;
  /// The result must not have stayed on the device. Each call copies it from staging memory to new memory.
  [[nodiscard]] Value result(size_t position) const {
    return run_ ? run_->finish().result(position) : evaluated_[position];
  }

 private:
  /// The results are the outputs, those that `passes::with_appends` adds, the checks, and then its checks.
  [[nodiscard]] size_t first_check() const {
    return segment().graph.outputs.size() + lowering_->caches.added_outputs;
  }

  std::shared_ptr<const Lowering> lowering_;
  std::optional<GpuRun> run_;
  std::vector<Value> evaluated_;
  mutable bool has_waited_ = false;
};

}  // namespace pumice::runtime
