#include "runtime/gpu_runner.hpp"

#include "plan/print.hpp"
#include "vk/private_api.hpp"

namespace pumice::runtime {
namespace {

/// A run never waits for a context, since one thread may hold many runs; only the idle ones are bounded.
constexpr size_t kMostIdleContexts = 16;

class PipelineFailure : public DeviceError {
 public:
  using DeviceError::DeviceError;
};

/// For a driver whose compiler has failed: the smallest tiles, and no feature that only gains speed.
codegen::Target simplest(codegen::Target target) {
  target.wants_small_shaders = true;
  target.has_integer_dot_product = target.has_shuffles = false;
  target.half_conversion = codegen::HalfConversion::by_integers;
  target.fragment.reset();
  target.quads = codegen::Quads::none;
  target.tuning = nullptr;
  return target;
}

}  // namespace

GpuRun::GpuRun(std::shared_ptr<GpuRunner> runner, std::unique_ptr<ExecutionContext> context,
               vk::Submission submission)
    : runner_(std::move(runner)), context_(std::move(context)), submission_(std::move(submission)) {}

GpuRun::~GpuRun() {
  if (!context_) return;
  try {
    submission_.wait();
    if (runner_->options_.on_timings) runner_->options_.on_timings(context_->timings());
    runner_->give_back(std::move(context_));
  } catch (const std::exception&) {
    // The context of a failed run is dropped rather than used again.
    context_.reset();
  }
}

const ExecutionContext& GpuRun::finish() const {
  submission_.wait();
  return *context_;
}

void GpuRunner::report(std::string_view task, size_t done, size_t total) const {
  if (options_.progress) options_.progress(task, done, total);
}

std::vector<vk::Pipeline> GpuRunner::build_pipelines(const plan::Program& program,
                                                     const std::stop_token& stop) const {
  std::atomic<size_t> built = 0;
  const auto on_built = [&] {
    if (stop.stop_requested()) throw CancelledError("nobody waits for these pipelines");
    report("building shaders", ++built, program.shaders.size());
  };
  try {
    return precompiled().pipelines(device_, program.shaders, on_built);
  } catch (const DeviceError& error) {
    throw PipelineFailure(error.what());
  } catch (const ArgumentError& error) {
    throw InternalError(std::string("internal error, please report it: a generated shader is faulty: ") +
                        error.what());
  }
}

std::optional<plan::Program> GpuRunner::precompiled_program(const ir::Graph& graph) const {
  return precompiled().program_for(graph, options_.float32_may_narrow);
}

std::shared_ptr<const LoadedProgram> GpuRunner::load(const ir::Graph& graph,
                                                     const IsCancelled& is_cancelled) {
  if (options_.debugging.observer) options_.debugging.observer("lower", to_string(graph));
  std::shared_ptr<const LoadedProgram> loaded;
  try {
    std::optional<plan::Program> ready = precompiled_program(graph);
    loaded = load(ready ? std::move(*ready) : compile(graph, options_.target), is_cancelled);
    if (ready) ++counters_->precompiled_programs;
  } catch (const PipelineFailure&) {
    loaded = load(compile(graph, simplest(options_.target)), is_cancelled);
    ++counters_->simplified_programs;
  }
  report("");
  return loaded;
}

plan::Program GpuRunner::compile(const ir::Graph& graph, const codegen::Target& target) const {
  report("compiling");
  return plan::compile(graph, target, options_.float32_may_narrow, options_.debugging);
}

std::shared_ptr<const LoadedProgram> GpuRunner::load(plan::Program program, const IsCancelled& is_cancelled) {
  auto loaded = std::make_shared<LoadedProgram>(std::move(program));
  CancellableTask<std::vector<vk::Pipeline>> pipelines(
      [&](const std::stop_token& stop) { return build_pipelines(loaded->program, stop); });
  loaded->weights = weights_.load(loaded->program, device_, precompiled(), is_cancelled);
  loaded->pipelines = pipelines.get(is_cancelled);
  const std::scoped_lock lock(shaders_mutex_);
  for (const plan::ShaderSource& shader : loaded->program.shaders) shaders_seen_.insert(shader.digest);
  return loaded;
}

GpuRun GpuRunner::start(const RunArguments& arguments, std::span<const Value* const> inputs,
                        const RunOptions& options) {
  if (options_.debugging.observer) {
    const plan::Program& program = arguments.loaded->program;
    options_.debugging.observer(
        "memory", describe_memory(program, plan_run(program, arguments.symbol_values, options_.target)));
  }
  // If this throws, the context goes too, and with it any half-made recording.
  std::unique_ptr<ExecutionContext> context = lease();
  vk::Submission submission = context->start(arguments, inputs, options);
  return {shared_from_this(), std::move(context), std::move(submission)};
}

std::map<std::string, int64_t> GpuRunner::stats() const {
  const std::scoped_lock lock(shaders_mutex_);
  return {{"pipelines_created", static_cast<int64_t>(shaders_seen_.size())},
          {"simplified_programs", counters_->simplified_programs},
          {"precompiled_programs", counters_->precompiled_programs},
          {"recordings", counters_->recordings},
          {"device_lost", vk::detail::is_lost(device_) ? 1 : 0},
          {"uploaded_weight_bytes", weights_.uploaded_bytes()},
          {"device_bytes", weights_.bytes() + counters_->context_bytes}};
}

/// The context that came back last is the likeliest to have the recording.
std::unique_ptr<ExecutionContext> GpuRunner::lease() {
  const std::scoped_lock lock(pool_mutex_);
  if (idle_.empty())
    return std::make_unique<ExecutionContext>(device_, options_.target, counters_,
                                              options_.on_timings != nullptr);
  std::unique_ptr<ExecutionContext> context = std::move(idle_.back());
  idle_.pop_back();
  return context;
}

void GpuRunner::give_back(std::unique_ptr<ExecutionContext> context) {
  const std::scoped_lock lock(pool_mutex_);
  if (idle_.size() < kMostIdleContexts) idle_.push_back(std::move(context));
}

}  // namespace pumice::runtime
