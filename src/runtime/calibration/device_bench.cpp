#include "runtime/calibration/device_bench.hpp"

#include <bit>
#include <cmath>

#include "expr/walk.hpp"
#include "runtime/calibration/result_check.hpp"
#include "schedule/families.hpp"
#include "support/element_type.hpp"
#include "support/parallel.hpp"
#include "support/rounding.hpp"
#include "vk/private_api.hpp"

namespace pumice::runtime {
namespace {

/// No problem has this many symbols, so this one is free to count the repetitions.
constexpr int kRepetitionsSymbol = 4;
constexpr double kMostRepetitions = 256;

target::MatrixUnit float32_unit() {
  const std::vector<target::MatrixUnit> units = target::universal_units();
  return *std::ranges::find_if(units,
                               [](const auto& unit) { return unit.format.operand == ElementType::float32; });
}

std::shared_ptr<const LoadedProgram> repeating(const LoadedProgram& once) {
  auto repeated = std::make_shared<LoadedProgram>(once);
  repeated->program.root =
      plan::Repeat{expr::symbol(kRepetitionsSymbol, 1), std::make_shared<plan::Step>(once.program.root)};
  return repeated;
}

/// The first run records the commands, so it is not timed.
double seconds_of_submission(GpuRunner& runner, RunArguments arguments, int64_t repetitions, int times) {
  arguments.symbol_values.at(kRepetitionsSymbol) = repetitions;
  const std::vector<const Value*> bound_inputs(arguments.loaded->program.inputs.size());
  const auto run = [&] { std::ignore = runner.start(arguments, bound_inputs).finish(); };
  run();
  return least_seconds(times, run);
}

}  // namespace

DeviceBench::DeviceBench(vk::Device device, target::DeviceFacts facts, double submission_seconds)
    : device_(std::move(device)),
      facts_(std::move(facts)),
      submission_seconds_(submission_seconds),
      arithmetic_(device_, facts_, float32_unit()),
      operations_per_second_(arithmetic_.operations_per_second()) {
  measure_overheads();
}

void DeviceBench::measure_overheads() {
  constexpr int kMany = 65;
  const Trial trivial{std::make_shared<Problem>(copy_problem(1)), schedule::small_shader_model()};
  if (const std::string fault = prepare({&trivial, 1}, INFINITY).front().fault; !fault.empty())
    throw DeviceError(fault);
  const Compiled& compiled = last_compiled_.front();
  const RunArguments arguments = arguments_for(compiled, {}).value();
  const double one = seconds_of_submission(*compiled.runner, arguments, 1, 10);
  const double many = seconds_of_submission(*compiled.runner, arguments, kMany, 5);
  dispatch_seconds_ = std::max(many - one, 0.0) / (kMany - 1);
  round_trip_seconds_ = std::max(one - dispatch_seconds_, 0.0);
}

int64_t DeviceBench::most_bytes() const {
  const vk::Capabilities& device = device_.capabilities();
  return std::min<int64_t>({256 << 20, static_cast<int64_t>(device.memory_bytes / 32),
                            static_cast<int64_t>(device.limits.allocation_bytes)});
}

std::vector<Prepared> DeviceBench::prepare(std::span<const Trial> trials, double deadline) {
  // A software device has no clock to keep up, and would take a core from the compiler.
  if (device_.capabilities().kind == vk::DeviceKind::software) return compile_and_check(trials, deadline);
  std::vector<Prepared> prepared;
  arithmetic_.keep_busy_during([&] { prepared = compile_and_check(trials, deadline); },
                               30 * submission_seconds_);
  return prepared;
}

std::vector<Prepared> DeviceBench::compile_and_check(std::span<const Trial> trials, double deadline) {
  std::erase_if(checks_, [](const auto& entry) { return entry.first.use_count() == 1; });
  std::vector<decltype(checks_)::iterator> new_checks;
  for (const Trial& trial : trials) {
    const auto [entry, is_new] = checks_.try_emplace(trial.problem);
    if (is_new && !trial.problem->checked_at.empty()) new_checks.push_back(entry);
  }
  parallel_for(new_checks.size(), [&](size_t i) {
    new_checks[i]->second = std::make_shared<ResultCheck>(*new_checks[i]->first);
  });

  std::vector<Prepared> prepared(trials.size());
  std::vector<Compiled> compiled(trials.size());
  std::vector<std::shared_ptr<const LoadedProgram>> loaded(trials.size());
  const auto noting_faults = [&](size_t i, const auto& step) {
    try {
      step();
    } catch (const Error& error) {
      if (vk::detail::is_lost(device_)) throw;
      prepared[i] = {.fault = error.what()};
    }
  };
  parallel_for(trials.size(), [&](size_t i) {
    if (now() >= deadline) return;
    compiled[i] = {runner_for(trials[i]), nullptr, trials[i].problem->type};
    noting_faults(i, [&] { loaded[i] = compiled[i].runner->load(trials[i].problem->graph); });
  });
  // The checks run one at a time. Sixteen threads that compiled and ran tiles at once have hung an NVIDIA
  // H200, for a reason that is not known.
  for (size_t i = 0; i < trials.size(); ++i) {
    if (!loaded[i]) continue;
    noting_faults(i, [&] { prepared[i] = checked(trials[i], loaded[i], compiled[i]); });
  }
  last_compiled_ = std::move(compiled);
  return prepared;
}

std::shared_ptr<GpuRunner> DeviceBench::runner_for(const Trial& trial) const {
  RunnerOptions options{facts_, trial.model};
  options.facts.cores = trial.model.cores;
  options.compile.precision =
      trial.problem->type == ElementType::float16 ? Precision::fp16 : Precision::model;
  return std::make_shared<GpuRunner>(device_, std::move(options));
}

Prepared DeviceBench::checked(const Trial& trial, const std::shared_ptr<const LoadedProgram>& loaded,
                              Compiled& compiled) {
  const Problem& problem = *trial.problem;
  const ResultCheck* check = checks_.at(trial.problem).get();
  const std::shared_ptr<GpuRunner>& runner = compiled.runner;
  if (runner->stats().at("simplified_programs") > 0) return {.fault = "the driver cannot compile the shader"};

  Prepared prepared;
  for (const vk::Pipeline& pipeline : loaded->pipelines) {
    const vk::detail::PipelineStatistics statistics = vk::detail::statistics_of(pipeline);
    prepared.registers = std::max(prepared.registers, statistics.registers);
    prepared.spills = std::max(prepared.spills, statistics.spills);
  }
  if (check != nullptr) {
    for (const plan::Launch& launch : plan::plan_run(loaded->program, problem.checked_at, facts_).launches)
      prepared.kernels.push_back(
          text("{} {}", launch.dispatch->summary.kind, launch.dispatch->summary.mapping));
    const GpuRun run =
        runner->start({.loaded = loaded, .symbol_values = problem.checked_at}, check->inputs());
    prepared.fault = run.finish().overflows().empty() ? check->fault_of(run.finish().result(0))
                                                      : "the kernel reports an overflow where there is none";
    prepared.is_wrong = !prepared.fault.empty();
    if (prepared.is_wrong) return prepared;
  }
  compiled.repeating = repeating(*loaded);
  prepared.seconds_at = std::bind_front(&DeviceBench::seconds_at, this, compiled);
  return prepared;
}

void DeviceBench::provide_operands(ElementType type, uint64_t bytes) {
  constexpr uint64_t kPatternBytes = 256 << 10;
  if (bytes <= operands_.size() && type == operand_type_) return;
  if (bytes > operands_.size()) {
    operands_ = {};
    operands_ = vk::Buffer(device_, std::bit_ceil(std::max(bytes, kPatternBytes)));
  }
  operand_type_ = type;
  vk::Stream& stream = device_.stream();
  const Value pattern = random_operand(type, {static_cast<int64_t>(kPatternBytes / byte_size(type))}, 0);
  stream.upload(operands_.range(0, kPatternBytes), pattern.bytes());
  for (uint64_t filled = kPatternBytes; filled < operands_.size(); filled *= 2)
    stream.copy(operands_.range(0, filled), operands_.range(filled, filled));
  stream.flush().wait();
}

std::optional<RunArguments> DeviceBench::arguments_for(const Compiled& compiled,
                                                       std::vector<int64_t> symbols) {
  const plan::Program& program = compiled.repeating->program;
  symbols.resize(kRepetitionsSymbol + 1, 1);
  if (!program.size_guards.hold_for(symbols)) return std::nullopt;
  const auto bytes_of = [&](size_t buffer) { return expr::evaluate(program.buffers[buffer].bytes, symbols); };
  std::vector<int64_t> offsets{0};
  for (const size_t input : program.inputs)
    offsets.push_back(offsets.back() +
                      rounded_up(bytes_of(input), std::max<int64_t>(facts_.binding_alignment, 256)));
  const size_t result = program.results.front();
  const auto result_bytes = static_cast<uint64_t>(bytes_of(result));
  if (std::max(offsets.back(), bytes_of(result)) > most_bytes()) return std::nullopt;

  provide_operands(compiled.type, offsets.back());
  if (result_bytes > results_.size()) {
    results_ = {};
    results_ = vk::Buffer(device_, std::bit_ceil(result_bytes));
  }
  RunArguments arguments{.loaded = compiled.repeating,
                         .symbol_values = symbols,
                         .bound = {{result, results_.range(0, result_bytes)}}};
  for (size_t i = 0; i < program.inputs.size(); ++i)
    arguments.bound.emplace(program.inputs[i], operands_.range(offsets[i], bytes_of(program.inputs[i])));
  return arguments;
}

std::optional<double> DeviceBench::seconds_at(const Compiled& compiled, std::vector<int64_t> symbols) {
  const std::optional<RunArguments> arguments = arguments_for(compiled, std::move(symbols));
  if (!arguments) return std::nullopt;
  const auto per_run = [&](int64_t repetitions, int times) {
    const double total = seconds_of_submission(*compiled.runner, *arguments, repetitions, times);
    return std::max(total - round_trip_seconds_, total / 8) / static_cast<double>(repetitions);
  };
  const double once = per_run(1, 1);
  // Where a round trip is slow, as on a phone, its jitter would swamp a short submission.
  const double wanted = std::max(submission_seconds_, 4 * round_trip_seconds_);
  const auto repetitions = static_cast<int64_t>(std::min(wanted / once, kMostRepetitions));
  return repetitions < 2 ? std::min(once, per_run(1, 1)) : per_run(repetitions, 2);
}

}  // namespace pumice::runtime
