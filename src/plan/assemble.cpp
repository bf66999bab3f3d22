#include "plan/assemble.hpp"

#include <algorithm>
#include <map>

#include "passes/in_place.hpp"
#include "support/element_type.hpp"
#include "support/fail.hpp"
#include "support/parallel.hpp"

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

/// For each kernel, how many products have its left factor, as those for queries, keys and values do. They
/// run in one wave, so each is tiled for its share of the device, and none has to be merged with the others.
std::vector<int> count_siblings(const std::vector<passes::Kernel>& kernels) {
  const auto family_of = [](const passes::Kernel& kernel) -> std::optional<Tensor> {
    if (!as_matrix_product(kernel)) return std::nullopt;
    const std::vector<Expr> loads = multiplied_loads(kernel);
    const bool has_weights = loads.size() == 2 && Tensor::read_by(loads[1]).is_constant();
    return has_weights ? std::optional(Tensor::read_by(loads[0])) : std::nullopt;
  };
  std::vector<std::optional<Tensor>> families;
  std::unordered_map<Tensor, std::unordered_map<Expr, int>> sizes;
  for (const passes::Kernel& kernel : kernels) {
    if (const auto& family = families.emplace_back(family_of(kernel))) ++sizes[*family][kernel.output.size()];
  }
  std::vector<int> counts;
  for (size_t i = 0; i < kernels.size(); ++i)
    counts.push_back(families[i] ? sizes[families[i].value()][kernels[i].output.size()] : 1);
  return counts;
}

std::vector<Variants> generate_all(const passes::KernelGraph& graph, const codegen::Target& target) {
  const std::vector<int> siblings = count_siblings(graph.kernels);
  std::vector<Variants> variants(graph.kernels.size());
  parallel_for(variants.size(), [&](size_t i) {
    codegen::Target share = target;
    share.cores = std::max(target.cores / siblings[i], 1);
    try {
      variants[i] = codegen::generate(graph.kernels[i], graph.storage, share);
    } catch (const UnsupportedError& error) {
      fail<UnsupportedError>("in the nodes [{}]: {}", names_of_nodes(graph.kernels[i]), error.what());
    }
  });
  return variants;
}

/// The program that is being made, and what all its graphs share.
struct Compilation {
  codegen::Target target;
  Program program{};
  std::map<Digest, size_t> shader_numbers{};
};

/// Turns one graph of kernels into a step.
class Assembler {
 public:
  /// `inputs` are the buffers of the graph's inputs, if they exist already.
  Assembler(Compilation& compilation, const passes::KernelGraph& graph, std::span<const size_t> inputs = {})
      : compilation_(compilation), program_(compilation.program), graph_(graph) {
    for (size_t i = 0; i < inputs.size(); ++i) buffer_numbers_.emplace(graph.inputs[i], inputs[i]);
    for (const Tensor& input : graph.inputs) buffer_of(input, false);
    for (const passes::Kernel& kernel : graph.kernels) buffer_of(kernel.output, false);
  }

  std::vector<size_t> buffers_of(const std::vector<Tensor>& tensors) {
    std::vector<size_t> buffers;
    for (const Tensor& tensor : tensors) buffers.push_back(buffer_of(tensor, true));
    return buffers;
  }

  Sequence assemble() {
    const std::vector<Variants> variants = generate_all(graph_, compilation_.target);
    for (size_t i = 0; i < variants.size(); ++i) {
      if (graph_.kernels[i].output.size().as_int() != 0) add_kernel(graph_.kernels[i], variants[i]);
    }
    return {{std::make_move_iterator(waves_.begin()), std::make_move_iterator(waves_.end())}};
  }

 private:
  /// A step joins the first wave after those that write what it uses. It writes the first of those.
  void add(Step step, const std::vector<Tensor>& used) {
    size_t wave = 0;
    for (const Tensor& tensor : used) wave = std::max(wave, ready_in_[tensor]);
    // Its room is one range to the barriers, though those who read it keep to other slices.
    if (const auto* append = used.front().as<ir::Append>()) wave = std::max(wave, unused_in_[append->room]);
    ready_in_[used.front()] = wave + 1;
    for (const Tensor& tensor : used) unused_in_[tensor] = std::max(unused_in_[tensor], wave + 1);
    if (wave == waves_.size()) waves_.emplace_back();
    waves_[wave].steps.push_back(std::move(step));
  }

  void add_kernel(const passes::Kernel& kernel, const Variants& variants) {
    std::vector<Tensor> used;
    for (const codegen::Variant& variant : variants)
      std::ranges::copy(variant.shader.buffers, std::back_inserter(used));
    for (const Tensor& tensor : used) {
      if (tensor.as<ir::Map>() != nullptr && !tensor.is_constant() && !buffer_numbers_.contains(tensor))
        add_packing(tensor, kernel);
    }
    add(step_of(kernel, variants, add_overflow_check(kernel, variants)), used);
    if (kernel.output.as<ir::Recur>() != nullptr) add_recurrence(kernel.output);
  }

  /// A shader may ask for a rearranged copy of what its kernel reads.
  void add_packing(const Tensor& packed, const passes::Kernel& reader) {
    const ir::Indices axes = ir::axes_of(packed.shape());
    passes::Kernel kernel = passes::writing(packed, axes, axes, packed.as<ir::Map>()->body);
    kernel.vector_axis = axes.back();
    kernel.origins = reader.origins;
    buffer_of(packed, false);
    add_kernel(kernel, codegen::generate(kernel, graph_.storage, compilation_.target));
  }

  void add_recurrence(const Tensor& history) {
    std::vector<Tensor> used = history.as<ir::Recur>()->arguments;
    used.insert(used.begin(), history);
    Step body = Assembler(compilation_, *graph_.steps.at(history), buffers_of(used)).assemble();
    add(Repeat{history.shape().front() - 1, std::make_shared<Step>(std::move(body))}, used);
  }

  size_t buffer_of(const Tensor& tensor, bool is_weight_if_new) {
    if (const auto* append = tensor.as<ir::Append>()) return buffer_of(append->room, false);
    const auto [entry, is_new] = buffer_numbers_.try_emplace(tensor, program_.buffers.size());
    if (is_new) {
      const Expr bytes = graph_.storage.bytes(tensor);
      const int parts = codegen::parts_of(bytes, compilation_.target);
      program_.size_guards.decide(less_equal(bytes, parts * compilation_.target.part_bytes()));
      const Tensor held = is_weight_if_new ? graph_.storage.image_of(tensor) : tensor;
      program_.buffers.push_back({held, bytes, is_weight_if_new ? std::optional(held.digest()) : std::nullopt,
                                  parts,
                                  bit_size(tensor.type()) >= 32 && !passes::is_written_in_place(tensor)});
    }
    return entry->second;
  }

  size_t shader_number(const codegen::Shader& shader) {
    const auto [entry, is_new] =
        compilation_.shader_numbers.try_emplace(digest_of(shader.glsl), program_.shaders.size());
    if (is_new) program_.shaders.push_back({shader.glsl, entry->first, shader.subgroup_size});
    return entry->second;
  }

  /// The variants share it.
  std::optional<size_t> add_overflow_check(const passes::Kernel& kernel, const Variants& variants) {
    if (std::ranges::none_of(variants, [](const auto& each) { return each.shader.has_overflow_flag; }))
      return std::nullopt;
    program_.overflow_checks.push_back({kernel.origins, shader_number(variants.front().shader)});
    return program_.overflow_checks.size() - 1;
  }

  Dispatch dispatch_of(const passes::Kernel& kernel, const codegen::Shader& shader,
                       std::optional<size_t> overflow_check) {
    for (const Expr& size : shader.narrow_sizes) {
      if (program_.size_guards.decide(less_equal(INT32_MIN, size) && less_equal(size, INT32_MAX))) continue;
      fail<UnsupportedError>(
          "in the nodes [{}]: a size is {}, but a GPU counts to {}; use a smaller batch or input",
          names_of_nodes(kernel), expr::example_value(size), INT32_MAX);
    }
    for (const Tensor& read : std::span(shader.buffers).subspan(1))
      program_.buffers[buffer_of(read, true)].is_only_written = false;
    return {.shader = shader_number(shader),
            .buffers = buffers_of(shader.buffers),
            .overflow_check = shader.has_overflow_flag ? overflow_check : std::nullopt,
            .parameters = shader.parameters,
            .groups = shader.groups,
            .cost = cost_of(kernel, graph_.storage),
            .tiling = shader.tiling,
            .summary = shader.summary,
            .nodes = kernel.origins,
            .label = text("{} {} {}: {}", shader.summary.kind, shader.summary.sizes, shader.summary.schedule,
                          names_of_nodes(kernel))};
  }

  Step step_of(const passes::Kernel& kernel, std::span<const codegen::Variant> variants,
               std::optional<size_t> overflow_check) {
    Step first = dispatch_of(kernel, variants.front().shader, overflow_check);
    if (variants.size() == 1) return first;
    return Branch{variants.front().is_best, std::make_shared<Step>(std::move(first)),
                  std::make_shared<Step>(step_of(kernel, variants.subspan(1), overflow_check))};
  }

  Compilation& compilation_;
  Program& program_;
  const passes::KernelGraph& graph_;
  std::unordered_map<Tensor, size_t> buffer_numbers_;

  std::unordered_map<Tensor, size_t> ready_in_;
  std::unordered_map<Tensor, size_t> unused_in_;
  std::vector<Wave> waves_;
};

}  // namespace

Program assemble(const passes::KernelGraph& kernels, const codegen::Target& target, ir::Guards size_guards) {
  Compilation compilation{
      target, {.size_guards = std::move(size_guards), .has_parameter_buffer = target.has_parameter_buffer}};
  Assembler assembler(compilation, kernels);
  compilation.program.inputs = assembler.buffers_of(kernels.inputs);
  compilation.program.results = assembler.buffers_of(kernels.results);
  compilation.program.root = assembler.assemble();
  return std::move(compilation.program);
}

}  // namespace pumice::plan
