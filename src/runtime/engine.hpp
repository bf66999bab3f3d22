// A checked model with its device and all that has been compiled for it.
#pragma once

#include "runtime/lowerings.hpp"

namespace pumice::runtime {

struct Engine {
  /// Checks the model before a device is opened. Compiles what it can if the input shapes are fixed.
  Engine(onnx::Model read, std::shared_ptr<const onnx::Registry> operators, const SessionOptions& options,
         const Hooks& hooks = {});
  /// For an edited copy of the original's model. It shares the original's runner.
  Engine(onnx::Model edited, const Engine& original);

  /// A scope that holds these feeds, which must have been checked. An optional input without a feed is set to
  /// none.
  [[nodiscard]] onnx::Scope scope_of(const Feeds& feeds) const;

  std::shared_ptr<const onnx::Registry> registry;
  onnx::Model model;
  onnx::Definitions definitions;
  /// Null for the reference evaluator.
  std::shared_ptr<GpuRunner> runner;
  Lowerings lowerings;
};

}  // namespace pumice::runtime
