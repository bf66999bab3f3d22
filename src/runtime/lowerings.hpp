// The forms in which a session has compiled its model.
#pragma once

#include "onnx/lower.hpp"
#include "runtime/gpu_runner.hpp"

namespace pumice::runtime {

struct Lowering {
  ir::Graph graph;
  /// Null on the reference evaluator.
  std::shared_ptr<const LoadedProgram> loaded;
};

struct BoundLowering {
  std::shared_ptr<const Lowering> lowering;
  std::vector<int64_t> symbol_values;
};

/// Most models need one lowering for all their shapes. Another is made when a guard fails, and shares
/// the weights and pipelines of those before. Safe to use from several threads.
class Lowerings {
 public:
  /// `runner` is null for the reference evaluator. All three must outlive this.
  Lowerings(const onnx::Model& model, const onnx::Registry& registry, GpuRunner* runner)
      : model_(model), registry_(registry), runner_(runner) {}

  BoundLowering find_or_make(const onnx::InputShapes& shapes);
  [[nodiscard]] int64_t count() const { return count_; }

 private:
  std::optional<BoundLowering> find(const onnx::InputShapes& shapes);

  const onnx::Model& model_;
  const onnx::Registry& registry_;
  GpuRunner* runner_;
  std::atomic<int64_t> count_ = 0;

  /// Held while compiling, so that threads with the same new shape compile it once.
  std::mutex make_mutex_;
  /// Held only briefly, so that runs go on meanwhile.
  std::mutex list_mutex_;
  /// The one used last comes first.
  std::list<std::shared_ptr<const Lowering>> lowerings_;
};

}  // namespace pumice::runtime
