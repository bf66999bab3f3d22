// Runs lowered graphs on one device: the place where the compiler meets the Vulkan layer.
#pragma once

#include <mutex>
#include <stop_token>

#include "plan/compile.hpp"
#include "runtime/execution_context.hpp"
#include "runtime/session_setup.hpp"
#include "runtime/tensor_pool.hpp"

namespace pumice::runtime {

class GpuRunner;

/// A submitted run, and its lease on an execution context. Destroying it waits for the device.
class GpuRun {
 public:
  GpuRun(std::shared_ptr<GpuRunner> runner, std::unique_ptr<ExecutionContext> context,
         ExecutionContext::Submitted submitted);
  GpuRun(GpuRun&&) noexcept = default;
  GpuRun& operator=(GpuRun&&) = delete;
  ~GpuRun();

  [[nodiscard]] int64_t dispatches() const { return context_->dispatches(); }
  [[nodiscard]] int64_t staged_bytes() const { return context_->staged_bytes(); }
  [[nodiscard]] bool done() const { return submitted_.all.done(); }
  /// Waits for the kernels. The context then gives the results, and waits for those still on the bus.
  [[nodiscard]] const ExecutionContext& finish() const;

 private:
  std::shared_ptr<GpuRunner> runner_;
  std::unique_ptr<ExecutionContext> context_;
  ExecutionContext::Submitted submitted_;
};

struct RunnerOptions {
  target::DeviceFacts facts;
  schedule::PerformanceModel performance;
  target::CompileOptions compile{};
  Progress progress{};
  TimingObserver on_timings{};
  HostObserver on_host_timing{};
  Precompiled precompiled{};
};

/// Safe to use from several threads. It must be owned by a shared_ptr, so that runs can outlive its owner.
class GpuRunner : public std::enable_shared_from_this<GpuRunner> {
 public:
  GpuRunner(vk::Device device, RunnerOptions options)
      : device_(std::move(device)), options_(std::move(options)) {}

  [[nodiscard]] const vk::Device& device() const { return device_; }
  [[nodiscard]] const target::DeviceFacts& facts() const { return options_.facts; }
  [[nodiscard]] const target::CompileOptions& compile_options() const { return options_.compile; }
  [[nodiscard]] const HostObserver& on_host_timing() const { return options_.on_host_timing; }
  [[nodiscard]] TensorPool& tensors() { return tensors_; }
  [[nodiscard]] const Precompiled& precompiled() const { return options_.precompiled; }

  [[nodiscard]] std::optional<plan::Program> precompiled_program(const ir::Graph& graph) const;
  /// Compiles the graph unless it is precompiled. If the driver fails to build a shader, or spills its
  /// registers, the kernel that needs it takes its next candidate schedule. Cancelling waits for the shaders
  /// that the driver is working on.
  std::shared_ptr<const LoadedProgram> load(const ir::Graph& graph, const IsCancelled& is_cancelled = {});
  /// Throws DeviceError if the driver fails to build any of its shaders.
  std::shared_ptr<const LoadedProgram> load(plan::Program program, const IsCancelled& is_cancelled = {});
  /// `inputs` has null for those that are bound.
  GpuRun start(const RunArguments& arguments, std::span<const Value* const> inputs,
               const RunOptions& options = {});

  [[nodiscard]] std::map<std::string, int64_t> stats() const;

 private:
  friend class GpuRun;
  void report(std::string_view task, size_t done = 0, size_t total = 0) const;
  struct Failure {
    Digest shader;
    std::exception_ptr error;
  };
  /// The pipelines that are listed in `failures` are empty in the result.
  std::shared_ptr<const LoadedProgram> try_to_load(plan::Program program, const IsCancelled& is_cancelled,
                                                   std::vector<Failure>& failures);
  [[nodiscard]] std::vector<vk::Pipeline> build_pipelines(const plan::Program& program,
                                                          const std::stop_token& stop,
                                                          std::vector<Failure>& failures) const;
  std::unique_ptr<ExecutionContext> lease(const RunArguments& arguments);
  void give_back(std::unique_ptr<ExecutionContext> context);

  vk::Device device_;
  RunnerOptions options_;
  std::shared_ptr<Counters> counters_ = std::make_shared<Counters>();
  TensorPool tensors_{device_};

  WeightStore weights_;
  mutable std::mutex shaders_mutex_;
  std::set<Digest> shaders_seen_;

  std::mutex pool_mutex_;
  std::vector<std::unique_ptr<ExecutionContext>> idle_;
};

}  // namespace pumice::runtime
