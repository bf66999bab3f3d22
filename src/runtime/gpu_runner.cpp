#include "runtime/gpu_runner.hpp"

#include <future>

#include "plan/print.hpp"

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

std::vector<vk::Pipeline> GpuRunner::build_pipelines(const plan::Program& program) const {
  std::vector<vk::PipelineSource> sources;
  sources.reserve(program.shaders.size());
  for (const plan::ShaderSource& shader : program.shaders) {
    sources.push_back({.glsl = shader.glsl,
                       .subgroup_size = static_cast<uint32_t>(shader.subgroup_size),
                       .full_subgroups = shader.subgroup_size > 0,
                       .sliceable = true});
  }
  std::atomic<size_t> built = 0;
  try {
    return device_.pipelines(sources, [&] { report("building shaders", ++built, sources.size()); });
  } catch (const DeviceError& error) {
    throw PipelineFailure(error.what());
  } catch (const ArgumentError& error) {
    throw InternalError(std::string("internal error, please report it: a generated shader is faulty: ") +
                        error.what());
  }
}

std::shared_ptr<const LoadedProgram> GpuRunner::load(const ir::Graph& graph) {
  if (options_.debugging.observer) options_.debugging.observer("lower", to_string(graph));
  std::shared_ptr<const LoadedProgram> loaded;
  try {
    loaded = load_for(graph, options_.target);
  } catch (const PipelineFailure&) {
    loaded = load_for(graph, simplest(options_.target));
    ++counters_->simplified_programs;
  }
  report("");
  return loaded;
}

std::shared_ptr<const LoadedProgram> GpuRunner::load_for(const ir::Graph& graph,
                                                         const codegen::Target& target) {
  report("compiling");
  auto loaded = std::make_shared<LoadedProgram>();
  loaded->program = plan::compile(graph, target, options_.float32_may_narrow, options_.debugging);
  auto pipelines = std::async(std::launch::async, [&] { return build_pipelines(loaded->program); });
  const std::scoped_lock lock(load_mutex_);
  loaded->weights = weights_.load(loaded->program, device_, options_.after_upload);
  loaded->pipelines = pipelines.get();
  for (const plan::ShaderSource& shader : loaded->program.shaders) {
    shaders_seen_.insert(digest_of(std::as_bytes(std::span(shader.glsl))));
  }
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
  const std::scoped_lock lock(load_mutex_);
  return {{"pipelines_created", static_cast<int64_t>(shaders_seen_.size())},
          {"simplified_programs", counters_->simplified_programs},
          {"recordings", counters_->recordings},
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
