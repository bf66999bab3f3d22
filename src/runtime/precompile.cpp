#include "runtime/precompile.hpp"

#include "onnx/segment.hpp"
#include "onnx/source_sections.hpp"
#include "plan/encode.hpp"
#include "plan/run_plan.hpp"
#include "runtime/build_identity.hpp"
#include "runtime/target.hpp"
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

class Precompiler {
 public:
  Precompiler(const onnx::Model& model, const SessionOptions& options, const CompileTarget& target,
              const std::filesystem::path& path)
      : model_(model),
        options_(options),
        device_(std::get_if<vk::Device>(&target)),
        capabilities_(capabilities_of(target)),
        target_(device_ != nullptr ? target_for(*device_) : expected_target(capabilities_)),
        tuning_(load_tuning(capabilities_)),
        file_(path) {
    target_.tuning = tuning_.get();
    file_.add(section::kBuild, build_identity());
    if (const auto* profile = std::get_if<std::string>(&target)) {
      file_.add(section::kProfile, *profile);
    } else {
      file_.add(section::kDevice, describe(target_, capabilities_.spirv));
    }
    for (const plan::ShaderSource& probe : probes_for(capabilities_)) shaders_.emplace(probe.digest, probe);
  }

  void add_programs(const Rehearse& rehearse, const Progress& progress) {
    bool has_seen_the_end = false;
    const auto on_segment = [&](const LoweredSegment& lowered) {
      add_program(lowered);
      has_seen_the_end |= lowered.ends_the_model;
    };
    SessionOptions options = options_;
    options.device = kReferenceDevice;
    options.vulkan_device = device_ != nullptr ? std::optional(*device_) : std::nullopt;
    Session session = SessionOpener::open(
        model_, options, {.progress = progress, .rehearsal = {{target_.has_float64, on_segment}}});
    try {
      rehearse(session, {.is_cancelled = [&] { return has_seen_the_end; }});
    } catch (const CancelledError&) {
      return;  // The rest of the run would tell nothing.
    }
  }

  CompileReport finish() {
    add_shaders();
    add_weights();
    onnx::write_source(model_.source, compile_options(options_, model_), file_);
    file_.finish();
    return {capabilities_.name, programs_, shaders_.size()};
  }

 private:
  void add_program(const LoweredSegment& lowered) {
    const bool may_narrow = compile_options(options_, model_).precision == Precision::fp16;
    const plan::Program program = plan::compile(lowered.segment.graph, target_, may_narrow);
    plan::plan_run(program, lowered.symbol_values, target_);  // Refuses a tensor that the target cannot hold.
    file_.add(section::program(lowered.segment.graph, may_narrow), plan::encode(program).bytes());
    Encoder examples;
    examples.list(lowered.symbol_values, [&](int64_t value) { examples.number(value); });
    file_.add(text("{}{}", section::examples_at(lowered.place), programs_++), examples.bytes());
    for (const plan::ShaderSource& shader : program.shaders) shaders_.emplace(shader.digest, shader);
    for (const plan::Buffer& buffer : program.buffers) {
      if (buffer.weight) weights_.emplace(*buffer.weight, buffer.tensor);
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
          vk::detail::compile_glsl(std::exchange(source.glsl, ""), capabilities_.spirv, "");
      if (device_ != nullptr) driver_code[i] = driver_code_or_nothing(source);
    });
    for (size_t i = 0; i < shaders.size(); ++i) {
      file_.add(section::spirv(shaders[i].digest), std::as_bytes(std::span(spirv[i])));
      file_.add(section::driver_code(shaders[i].digest), driver_code[i]);
    }
  }

  /// A session gets by without a pipeline that the driver fails to build.
  [[nodiscard]] std::string driver_code_or_nothing(const vk::PipelineSource& source) const try {
    return vk::detail::driver_code_of(*device_, source);
  } catch (const DeviceError&) {
    return {};
  }

  void add_weights() {
    const auto listed = std::views::values(weights_);
    const std::vector<ir::Tensor> weights(listed.begin(), listed.end());
    const auto write = [&](size_t weight, uint64_t offset, std::span<const std::byte> bytes) {
      if (offset == 0) file_.add(section::weight(weights[weight].digest()));
      file_.append(bytes);
    };
    pack_weights(weights, write);
  }

  const onnx::Model& model_;
  const SessionOptions& options_;
  /// Null unless it is at hand.
  const vk::Device* device_;
  vk::Capabilities capabilities_;
  codegen::Target target_;
  std::shared_ptr<const codegen::Tuning> tuning_;
  ArchiveWriter file_;
  size_t programs_ = 0;
  std::map<Digest, plan::ShaderSource> shaders_;
  std::map<Digest, ir::Tensor> weights_;
};

}  // namespace

CompileReport precompile(const onnx::Model& model, const SessionOptions& options, const CompileTarget& target,
                         const Rehearse& rehearse, const std::filesystem::path& path,
                         const Progress& progress) {
  Precompiler compiler(model, options, target, path);
  compiler.add_programs(rehearse, progress);
  return compiler.finish();
}

}  // namespace pumice::runtime
