#include "runtime/precompiled.hpp"

#include <algorithm>

#include "plan/encode.hpp"
#include "runtime/build_identity.hpp"
#include "runtime/device_facts.hpp"
#include "support/archive.hpp"
#include "support/bytes.hpp"
#include "support/format.hpp"
#include "support/precision.hpp"

namespace pumice::runtime {

std::string section::examples_at(std::string_view place) {
  return text("compiled/examples/{}/", digest_of(place));
}
std::string section::program(const ir::Graph& graph, Precision precision) {
  return text("compiled/program/{}/{}", ir::digest_of_graph(graph), precision_name(precision));
}
std::string section::spirv(const Digest& glsl) { return text("compiled/spirv/{}", glsl); }
std::string section::driver_code(const Digest& glsl) { return text("compiled/driver/{}", glsl); }
std::string section::weight(const Digest& tensor) { return text("compiled/weight/{}", tensor); }

namespace {

/// Empty if the module is of a later version than the device takes.
std::vector<uint32_t> usable_words(std::span<const std::byte> spirv, vk::Version most) {
  std::vector<uint32_t> words(spirv.size() / sizeof(uint32_t));
  copy_bytes(spirv.first(words.size() * sizeof(uint32_t)), std::as_writable_bytes(std::span(words)));
  const bool is_usable = words.size() > 1 && vk::Version{words[1] >> 16U, (words[1] >> 8U) & 0xffU} <= most;
  return is_usable ? words : std::vector<uint32_t>();
}

}  // namespace

vk::PipelineSource pipeline_source(const plan::ShaderSource& shader) {
  return {.glsl = shader.glsl,
          .subgroup_size = static_cast<uint32_t>(shader.subgroup_size),
          .full_subgroups = shader.subgroup_size > 0,
          .sliceable = true};
}

Precompiled::Precompiled(std::shared_ptr<const Archive> archive) : archive_(std::move(archive)) {
  if (as_characters(read(section::kBuild).bytes) != build_identity()) archive_.reset();
}

target::DeviceFacts Precompiled::settle_facts(const target::DeviceFacts& own,
                                              const vk::Capabilities& device) {
  if (const auto name = find(section::kProfile)) {
    const vk::Capabilities profile =
        vk::detail::capabilities_of_profile(std::string(as_characters(name->read().bytes)));
    const std::optional<target::DeviceFacts> lowered = lowered_to(own, expected_facts(profile));
    programs_suit_ = lowered && profile.spirv <= device.spirv;
    return programs_suit_ ? lowered.value() : own;
  }
  programs_suit_ = as_characters(read(section::kDevice).bytes) == describe(own, device);
  return own;
}

std::vector<std::vector<int64_t>> Precompiled::examples_at(std::string_view place) const {
  std::vector<std::vector<int64_t>> all;
  if (!programs_suit_) return all;
  for (const auto& [number, listed] : archive_->under(section::examples_at(place))) {
    const SharedBytes encoded = listed.read();
    Decoder in(encoded.bytes);
    all.push_back(in.list([&] { return static_cast<int64_t>(in.below(size_t{INT32_MAX} + 1)); }));
  }
  return all;
}

std::optional<plan::Program> Precompiled::program_for(const ir::Graph& graph, Precision precision) const {
  const auto bytes = programs_suit_ ? find(section::program(graph, precision)) : std::nullopt;
  if (!bytes) return std::nullopt;
  plan::Program program = plan::decode(bytes->read().bytes);
  require_intact(
      program.inputs.size() == graph.inputs.size() && program.results.size() == results_of(graph).size(),
      "a program in it is not its model's");
  for (const plan::ShaderSource& shader : program.shaders)
    require_intact(find(section::spirv(shader.digest)).has_value(), "it lacks a shader");
  for (const plan::Buffer& buffer : program.buffers)
    require_intact(!buffer.weight || weight(*buffer.weight), "it lacks a weight");
  return program;
}

std::optional<Snapshot> Precompiled::weight(const Digest& tensor) const {
  return find(section::weight(tensor));
}

std::vector<vk::Pipeline> Precompiled::pipelines(const vk::Device& device,
                                                 std::span<const plan::ShaderSource> shaders,
                                                 const std::function<void()>& on_built,
                                                 const vk::detail::OnPipelineFailure& on_failure) const {
  std::vector<vk::PipelineSource> sources;
  std::vector<SharedBytes> held;
  std::vector<std::string_view> driver_code;
  for (const plan::ShaderSource& shader : shaders) {
    vk::PipelineSource& source = sources.emplace_back(pipeline_source(shader));
    source.spirv = usable_words(read(section::spirv(shader.digest)).bytes, device.capabilities().spirv);
    if (!source.spirv.empty()) source.glsl.clear();
    driver_code.push_back(as_characters(held.emplace_back(read(section::driver_code(shader.digest))).bytes));
  }
  return vk::detail::pipelines_from(device, sources, driver_code, on_built, on_failure);
}

std::optional<Snapshot> Precompiled::find(const std::string& name) const {
  return archive_ ? archive_->find(name) : std::nullopt;
}

SharedBytes Precompiled::read(const std::string& name) const {
  return find(name).value_or(Snapshot()).read();
}

}  // namespace pumice::runtime
