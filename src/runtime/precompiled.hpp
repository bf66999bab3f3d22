// The part of a compiled file that only the build that wrote it reads: programs, shaders and packed weights.
// Each is named by a digest of what it was made from, so whatever does not match is simply not found.
#pragma once

#include <pumice/vk.hpp>

#include "ir/graph.hpp"
#include "plan/program.hpp"
#include "vk/private_api.hpp"

namespace pumice {
class Archive;
}

namespace pumice::runtime {

/// The names of those sections.
namespace section {
inline constexpr const char* kBuild = "compiled/build";
/// One of these two says what the programs were compiled for.
inline constexpr const char* kDevice = "compiled/device";
inline constexpr const char* kProfile = "compiled/profile";
/// The prefix of the sections that each list the symbols' values with which a segment was lowered.
std::string examples_at(std::string_view place);
std::string program(const ir::Graph& graph, Precision precision);
std::string spirv(const Digest& glsl);
std::string driver_code(const Digest& glsl);
std::string weight(const Digest& tensor);
}  // namespace section

/// How the engine asks for each of its shaders.
vk::PipelineSource pipeline_source(const plan::ShaderSource& shader);

/// A cheap value that is safe to use from several threads. By default it has nothing.
class Precompiled {
 public:
  Precompiled() = default;
  /// `archive` may be null.
  explicit Precompiled(std::shared_ptr<const Archive> archive);

  /// Returns the facts to compile with on a device whose own are `own`: those of the file's profile if the
  /// device can use it, and otherwise its own. From then on, the file's programs are found only if they suit
  /// the device.
  target::DeviceFacts settle_facts(const target::DeviceFacts& own, const vk::Capabilities& device);

  [[nodiscard]] std::vector<std::vector<int64_t>> examples_at(std::string_view place) const;
  /// If the file has a program for this graph, it also has that program's shaders and weights.
  [[nodiscard]] std::optional<plan::Program> program_for(const ir::Graph& graph, Precision precision) const;
  [[nodiscard]] std::optional<Snapshot> weight(const Digest& tensor) const;

  /// Like `vk::detail::pipelines_from`. GLSL is compiled only where the file has no SPIR-V for it.
  [[nodiscard]] std::vector<vk::Pipeline> pipelines(const vk::Device& device,
                                                    std::span<const plan::ShaderSource> shaders,
                                                    const std::function<void()>& on_built,
                                                    const vk::detail::OnPipelineFailure& on_failure) const;

 private:
  [[nodiscard]] std::optional<Snapshot> find(const std::string& name) const;
  /// Empty if there is no such section.
  [[nodiscard]] SharedBytes read(const std::string& name) const;

  std::shared_ptr<const Archive> archive_;
  bool programs_suit_ = false;
};

}  // namespace pumice::runtime
