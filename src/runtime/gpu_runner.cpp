#include "runtime/gpu_runner.hpp"

#include <algorithm>
#include <ranges>
#include <utility>

#include "plan/print.hpp"
#include "runtime/spills.hpp"
#include "vk/private_api.hpp"

namespace pumice::runtime {
namespace {

/// A run never waits for a context, since one thread may hold many runs; only the idle ones are bounded.
constexpr size_t kMostIdleContexts = 16;

}  // namespace

GpuRun::GpuRun(std::shared_ptr<GpuRunner> runner, std::unique_ptr<ExecutionContext> context,
               ExecutionContext::Submitted submitted)
    : runner_(std::move(runner)), context_(std::move(context)), submitted_(std::move(submitted)) {}

GpuRun::~GpuRun() {
  if (!context_) return;
  try {
    submitted_.all.wait();
    if (runner_->options_.on_timings) runner_->options_.on_timings(context_->timings());
    runner_->give_back(std::move(context_));
  } catch (const std::exception&) {
    // The context of a failed run is dropped rather than used again.
    context_.reset();
  }
}

const ExecutionContext& GpuRun::finish() const {
  submitted_.kernels.wait();
  return *context_;
}

void GpuRunner::report(std::string_view task, size_t done, size_t total) const {
  if (options_.progress) options_.progress(task, done, total);
}

std::vector<vk::Pipeline> GpuRunner::build_pipelines(const plan::Program& program,
                                                     const std::stop_token& stop,
                                                     std::vector<Failure>& failures) const {
  std::atomic<size_t> built = 0;
  const auto on_built = [&] {
    if (stop.stop_requested()) throw CancelledError("nobody waits for these pipelines");
    report("building shaders", ++built, program.shaders.size());
  };
  std::mutex failures_mutex;
  const auto on_failure = [&](size_t shader, const DeviceError& error) {
    const std::scoped_lock lock(failures_mutex);
    failures.push_back({program.shaders[shader].digest, std::make_exception_ptr(error)});
  };
  try {
    return precompiled().pipelines(device_, program.shaders, on_built, on_failure);
  } catch (const ArgumentError& error) {
    throw InternalError(std::string("internal error, please report it: a generated shader is faulty: ") +
                        error.what());
  }
}

std::optional<plan::Program> GpuRunner::precompiled_program(const ir::Graph& graph) const {
  return precompiled().program_for(graph, options_.compile.precision.precision());
}

std::shared_ptr<const LoadedProgram> GpuRunner::load(const ir::Graph& graph,
                                                     const IsCancelled& is_cancelled) {
  std::shared_ptr<const LoadedProgram> loaded;
  std::vector<Failure> failures;
  plan::RejectedShaders rejected;
  const auto needs_other_shaders = [&] {
    return !failures.empty() ||
           reject_spills(loaded->program.shaders, loaded->pipelines, options_.performance, rejected);
  };
  if (std::optional<plan::Program> ready = precompiled_program(graph))
    loaded = try_to_load(std::move(*ready), is_cancelled, failures);
  if (loaded && !needs_other_shaders()) {
    ++counters_->precompiled_programs;
  } else {
    report("compiling");
    const plan::Compilation compilation(graph, options_.facts, options_.performance, options_.compile);
    bool has_failed = false;
    do {
      has_failed |= !failures.empty();
      for (const auto& [shader, error] : std::exchange(failures, {})) {
        // A rejected shader is tried again only if its kernel has no other candidate left.
        if (!rejected.insert(shader).second) std::rethrow_exception(error);
      }
      // The next candidates may pack their weights differently, and both copies might not fit.
      loaded.reset();
      loaded = try_to_load(compilation.program(rejected), is_cancelled, failures);
    } while (needs_other_shaders());
    if (has_failed) ++counters_->simplified_programs;
  }
  report("");
  return loaded;
}

std::shared_ptr<const LoadedProgram> GpuRunner::load(plan::Program program, const IsCancelled& is_cancelled) {
  std::vector<Failure> failures;
  std::shared_ptr<const LoadedProgram> loaded = try_to_load(std::move(program), is_cancelled, failures);
  if (!failures.empty()) std::rethrow_exception(failures.front().error);
  return loaded;
}

std::shared_ptr<const LoadedProgram> GpuRunner::try_to_load(plan::Program program,
                                                            const IsCancelled& is_cancelled,
                                                            std::vector<Failure>& failures) {
  auto loaded = std::make_shared<LoadedProgram>(std::move(program));
  CancellableTask<std::vector<vk::Pipeline>> pipelines(
      [&](const std::stop_token& stop) { return build_pipelines(loaded->program, stop, failures); });
  loaded->weights = weights_.load(loaded->program, device_, precompiled(), is_cancelled);
  loaded->pipelines = pipelines.get(is_cancelled);
  if (!failures.empty()) return loaded;
  const std::scoped_lock lock(shaders_mutex_);
  for (const plan::ShaderSource& shader : loaded->program.shaders) shaders_seen_.insert(shader.digest);
  return loaded;
}

GpuRun GpuRunner::start(const RunArguments& arguments, std::span<const Value* const> inputs,
                        const RunOptions& options) {
  if (options_.compile.on_dump) {
    const plan::Program& program = arguments.loaded->program;
    options_.compile.on_dump(
        "memory", describe_memory(program, plan_run(program, arguments.symbol_values, options_.facts)));
  }
  // If `start` throws, the context is destroyed, so a half-made recording is never replayed.
  std::unique_ptr<ExecutionContext> context = lease(arguments);
  ExecutionContext::Submitted submitted = context->start(arguments, inputs, options);
  return {shared_from_this(), std::move(context), std::move(submitted)};
}

std::map<std::string, int64_t> GpuRunner::stats() const {
  const std::scoped_lock lock(shaders_mutex_);
  return {{"pipelines_created", static_cast<int64_t>(shaders_seen_.size())},
          {"simplified_programs", counters_->simplified_programs},
          {"precompiled_programs", counters_->precompiled_programs},
          {"recordings", counters_->recordings},
          {"copied_cache_bytes", tensors_.copied_cache_bytes()},
          {"device_lost", vk::detail::is_lost(device_) ? 1 : 0},
          {"uploaded_weight_bytes", weights_.uploaded_bytes()},
          {"device_bytes", weights_.bytes() + counters_->context_bytes + tensors_.temporary_bytes()}};
}

/// Takes a context that has a recording for this run, or else the one that was given back last.
std::unique_ptr<ExecutionContext> GpuRunner::lease(const RunArguments& arguments) {
  const std::scoped_lock lock(pool_mutex_);
  if (idle_.empty())
    return std::make_unique<ExecutionContext>(device_, options_.facts, counters_,
                                              options_.on_timings != nullptr);
  const auto replays = [&](const auto& context) { return context->is_likely_to_replay(arguments); };
  const auto found =
      idle_.size() > 1 ? std::ranges::find_if(std::views::reverse(idle_), replays) : idle_.rend();
  const auto taken = std::prev(found != idle_.rend() ? found.base() : idle_.end());
  std::unique_ptr<ExecutionContext> context = std::move(*taken);
  idle_.erase(taken);
  return context;
}

void GpuRunner::give_back(std::unique_ptr<ExecutionContext> context) {
  const std::scoped_lock lock(pool_mutex_);
  if (idle_.size() < kMostIdleContexts) idle_.push_back(std::move(context));
}

}  // namespace pumice::runtime
