#include <algorithm>
#include <map>
#include <ranges>

#include "codegen/shader.hpp"
#include "passes/optimise.hpp"
#include "plan/program.hpp"
#include "support/fail.hpp"
#include "support/thread_group.hpp"

namespace pumice::plan {
namespace {

using ir::Tensor;
using Variants = std::vector<codegen::Variant>;

std::string names_of_nodes(const passes::Kernel& kernel) {
  std::vector<std::string> names;
  names.reserve(kernel.origins.size());
  for (const std::string& origin : kernel.origins) names.push_back(quote(origin));
  return join(names, ", ");
}

std::vector<Variants> generate_all(const passes::KernelGraph& graph, const codegen::Target& target,
                                   bool float32_may_narrow) {
  std::vector<Variants> variants(graph.kernels.size());
  parallel_for(variants.size(), [&](size_t i) {
    try {
      variants[i] = codegen::generate(graph.kernels[i], graph.storage, target, float32_may_narrow);
    } catch (const UnsupportedError& error) {
      fail<UnsupportedError>("in the nodes [{}]: {}", names_of_nodes(graph.kernels[i]), error.what());
    }
  });
  return variants;
}

class Assembler {
 public:
  explicit Assembler(const passes::KernelGraph& graph) : graph_(graph) {
    for (const Tensor& input : graph.inputs) program_.inputs.push_back(buffer_of(input, false));
    for (const Tensor& result : graph.results) program_.results.push_back(buffer_of(result, false));
    for (const passes::Kernel& kernel : graph.kernels) buffer_of(kernel.output, false);
  }

  /// A kernel joins the first wave after those that write what it reads.
  void add(const passes::Kernel& kernel, const Variants& variants) {
    size_t wave = 0;
    for (const codegen::Variant& variant : variants) {
      for (const Tensor& read : variant.shader.buffers | std::views::drop(1))
        wave = std::max(wave, ready_in_[read]);
    }
    ready_in_[kernel.output] = wave + 1;
    if (wave == waves_.size()) waves_.emplace_back();
    waves_[wave].steps.push_back(step_of(kernel, variants));
  }

  Program finish() && {
    program_.root =
        Sequence{{std::make_move_iterator(waves_.begin()), std::make_move_iterator(waves_.end())}};
    return std::move(program_);
  }

 private:
  size_t buffer_of(const Tensor& tensor, bool is_weight_if_new) {
    const auto [entry, is_new] = buffer_numbers_.try_emplace(tensor, program_.buffers.size());
    if (is_new) {
      program_.buffers.push_back({is_weight_if_new ? graph_.storage.image_of(tensor) : tensor,
                                  graph_.storage.bytes(tensor), is_weight_if_new});
    }
    return entry->second;
  }

  Dispatch dispatch_of(const passes::Kernel& kernel, const codegen::Shader& shader) {
    const auto [entry, is_new] = shader_numbers_.try_emplace(digest_of(std::as_bytes(std::span(shader.glsl))),
                                                             program_.shaders.size());
    if (is_new) program_.shaders.push_back({shader.glsl, shader.subgroup_size});
    Dispatch dispatch{.shader = entry->second,
                      .parameters = shader.parameters,
                      .groups = shader.groups,
                      .work = shader.work,
                      .label = text("{}: {}", shader.summary, names_of_nodes(kernel))};
    for (const Tensor& tensor : shader.buffers) dispatch.buffers.push_back(buffer_of(tensor, true));
    return dispatch;
  }

  Step step_of(const passes::Kernel& kernel, std::span<const codegen::Variant> variants) {
    Step first = dispatch_of(kernel, variants.front().shader);
    if (variants.size() == 1) return first;
    return Branch{variants.front().is_best, std::make_shared<Step>(std::move(first)),
                  std::make_shared<Step>(step_of(kernel, variants.subspan(1)))};
  }

  const passes::KernelGraph& graph_;
  Program program_;
  std::unordered_map<Tensor, size_t> buffer_numbers_;
  std::map<Digest, size_t> shader_numbers_;
  std::unordered_map<Tensor, size_t> ready_in_;
  std::vector<Wave> waves_;
};

}  // namespace

Program compile(const ir::Graph& graph, const codegen::Target& target, bool float32_may_narrow) {
  // More buffers in one kernel would gain little, and slow every binding down.
  constexpr int kMostBuffers = 16;
  const passes::KernelGraph kernels = passes::optimise(
      graph, {.float32_may_narrow = float32_may_narrow,
              .most_buffers = static_cast<size_t>(std::min(target.storage_buffers, kMostBuffers))});
  const std::vector<Variants> variants = generate_all(kernels, target, float32_may_narrow);
  Assembler assembler(kernels);
  for (size_t i = 0; i < variants.size(); ++i) {
    if (kernels.kernels[i].output.size().as_int() != 0) assembler.add(kernels.kernels[i], variants[i]);
  }
  return std::move(assembler).finish();
}

}  // namespace pumice::plan
