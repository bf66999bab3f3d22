#include "runtime/precompile.hpp"

#include <algorithm>
#include <atomic>
#include <set>

#include "onnx/segment.hpp"
#include "onnx/source_sections.hpp"
#include "plan/compile.hpp"
#include "plan/encode.hpp"
#include "runtime/build_identity.hpp"
#include "runtime/calibration/cache.hpp"
#include "runtime/device_facts.hpp"
#include "runtime/internal_api.hpp"
#include "runtime/self_checks.hpp"
#include "runtime/spills.hpp"
#include "runtime/tuning_file.hpp"
#include "runtime/weights.hpp"
#include "support/fail.hpp"
#include "support/parallel.hpp"
#include "vk/glsl.hpp"
#include "vk/private_api.hpp"

namespace pumice::runtime {
namespace {

vk::Capabilities capabilities_of(const CompileTarget& target) {
  if (const auto* device = std::get_if<vk::Device>(&target)) return device->capabilities();
  if (const auto* profile = std::get_if<std::string>(&target))
    return vk::detail::capabilities_of_profile(*profile);
  return std::get<vk::Capabilities>(target);
}

/// Lowers a model, and compiles each of its segments for a target.
struct TargetCompiler {
  TargetCompiler(const onnx::Model& source, const SessionOptions& asked, const CompileTarget& target)
      : model(source),
        options(asked),
        device(std::get_if<vk::Device>(&target)),
        capabilities(capabilities_of(target)),
        facts(device != nullptr ? facts_of(*device) : expected_facts(capabilities)),
        description(describe(facts, capabilities)),
        performance(performance_model_for(capabilities, load_tuning(capabilities))),
        precision(compile_options(options, model).precision) {
    if (device != nullptr) calibrate_as_asked(*device, facts, performance);
  }

  /// If the device is present and its driver reports spills, a tile that spills is replaced, as it would be
  /// in a session.
  [[nodiscard]] plan::Program program_for(const ir::Graph& graph, const target::DumpObserver& on_dump) const {
    const plan::Compilation compilation(graph, facts, performance,
                                        {.precision = precision, .on_dump = on_dump});
    plan::RejectedShaders rejected;
    while (true) {
      plan::Program program = compilation.program(rejected);
      if (device == nullptr || !capabilities.features.pipeline_statistics) return program;
      std::vector<plan::ShaderSource> yielding;
      std::ranges::copy_if(program.shaders, std::back_inserter(yielding),
                           &plan::ShaderSource::yields_on_spills);
      // A shader that fails to build is left in the program. A session that loads it meets the same failure,
      // and then compiles the model itself.
      std::atomic<bool> has_failed = false;
      const std::vector<vk::Pipeline> pipelines = Precompiled().pipelines(
          *device, yielding, nullptr, [&](size_t, const DeviceError&) { has_failed = true; });
      if (has_failed || !reject_spills(yielding, pipelines, performance, rejected)) return program;
    }
  }

  using OnProgram = std::function<void(const LoweredSegment&, const plan::Program&)>;

  void compile(const RunModel& run_model, const OnProgram& on_program, const Progress& progress,
               const target::DumpObserver& on_dump = {}) const {
    bool has_seen_the_end = false;
    const auto on_segment = [&](const LoweredSegment& lowered) {
      on_program(lowered, program_for(lowered.segment.graph, on_dump));
      has_seen_the_end |= lowered.ends_the_model;
    };
    SessionOptions for_discovery = options;
    for_discovery.device = kReferenceDevice;
    for_discovery.vulkan_device = device != nullptr ? std::optional(*device) : std::nullopt;
    Session session = internal::open_session(
        model, for_discovery, {.progress = progress, .discovery = {{facts.features.float64, on_segment}}});
    try {
      run_model(session, {.is_cancelled = [&] { return has_seen_the_end; }});
    } catch (const CancelledError&) {
      return;  // The last segment has been found.
    }
  }

  const onnx::Model& model;
  const SessionOptions& options;
  /// Null unless the target is a device that is present.
  const vk::Device* device;
  vk::Capabilities capabilities;
  target::DeviceFacts facts;
  /// Describes the device as it is before calibration, since calibration changes only speed.
  std::string description;
  schedule::PerformanceModel performance;
  Precision precision;
};

class Precompiler {
 public:
  Precompiler(const onnx::Model& model, const SessionOptions& options, const CompileTarget& target,
              const std::filesystem::path& path)
      : compiler_(model, options, target), file_(path) {
    file_.add(section::kBuild, build_identity());
    if (const auto* profile = std::get_if<std::string>(&target)) {
      file_.add(section::kProfile, *profile);
    } else {
      file_.add(section::kDevice, compiler_.description);
    }
    for (const plan::ShaderSource& check : check_shaders_for(expected_facts(compiler_.capabilities)))
      shaders_.emplace(check.digest, check);
  }

  void add_programs(const RunModel& run_model, const Progress& progress) {
    compiler_.compile(run_model, std::bind_front(&Precompiler::add_program, this), progress);
  }

  CompileReport finish() {
    add_shaders();
    add_weights();
    onnx::write_source(compiler_.model.source, compile_options(compiler_.options, compiler_.model), file_);
    file_.finish();
    return {compiler_.capabilities.name, programs_, shaders_.size()};
  }

 private:
  void add_program(const LoweredSegment& lowered, const plan::Program& program) {
    file_.add(section::program(lowered.segment.graph, compiler_.precision), plan::encode(program).bytes());
    Encoder examples;
    examples.list(lowered.symbol_values, [&](int64_t value) { examples.number(value); });
    file_.add(text("{}{}", section::examples_at(lowered.place), programs_++), examples.bytes());
    for (const plan::ShaderSource& shader : program.shaders) shaders_.emplace(shader.digest, shader);
    for (const plan::Buffer& buffer : program.buffers) {
      if (buffer.weight && listed_weights_.insert(*buffer.weight).second) weights_.push_back(buffer.tensor);
    }
  }

  void add_shaders() {
    const auto listed = std::views::values(shaders_);
    const std::vector<plan::ShaderSource> shaders(listed.begin(), listed.end());
    std::vector<std::vector<uint32_t>> spirv(shaders.size());
    std::vector<std::string> driver_code(shaders.size());
    parallel_for(shaders.size(), [&](size_t i) {
      vk::PipelineSource source = pipeline_source(shaders[i]);
      spirv[i] = source.spirv =
          vk::detail::compile_glsl(std::exchange(source.glsl, ""), compiler_.capabilities.spirv, "");
      if (compiler_.device != nullptr) driver_code[i] = driver_code_or_nothing(source);
    });
    for (size_t i = 0; i < shaders.size(); ++i) {
      file_.add(section::spirv(shaders[i].digest), std::as_bytes(std::span(spirv[i])));
      file_.add(section::driver_code(shaders[i].digest), driver_code[i]);
    }
  }

  /// Empty if the driver fails to build the pipeline. A session then uses another schedule.
  [[nodiscard]] std::string driver_code_or_nothing(const vk::PipelineSource& source) const try {
    return vk::detail::driver_code_of(*compiler_.device, source);
  } catch (const DeviceError&) {
    return {};
  }

  void add_weights() {
    const auto write = [&](size_t weight, uint64_t offset, std::span<const std::byte> bytes) {
      if (offset == 0) file_.add(section::weight(weights_[weight].digest()));
      file_.append(bytes);
    };
    pack_weights(weights_, write);
  }

  TargetCompiler compiler_;
  ArchiveWriter file_;
  size_t programs_ = 0;
  std::map<Digest, plan::ShaderSource> shaders_;
  /// In the order of use, which keeps those together that are packed from the same constant.
  std::vector<ir::Tensor> weights_;
  std::set<Digest> listed_weights_;
};

}  // namespace

CompileReport precompile(const onnx::Model& model, const SessionOptions& options, const CompileTarget& target,
                         const RunModel& run_model, const std::filesystem::path& path,
                         const Progress& progress) {
  Precompiler compiler(model, options, target, path);
  compiler.add_programs(run_model, progress);
  return compiler.finish();
}

void dump_for(const onnx::Model& model, const SessionOptions& options, const CompileTarget& target,
              const RunModel& run_model, const target::DumpObserver& on_dump) {
  TargetCompiler(model, options, target).compile(run_model, [](const auto&, const auto&) {}, {}, on_dump);
}

}  // namespace pumice::runtime
